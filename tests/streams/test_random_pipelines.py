"""Random pipelines against plain generators, with faults, and with resumes at random places."""

import collections
import itertools
import json
import os
import random
import signal
from functools import partial

import numpy as np
import pytest

import zrt


def number_of(item):
    return item if isinstance(item, int) else sum(map(number_of, item)) * 3 + 1


def add(amount, item):
    return number_of(item) + amount


def is_kept(modulus, item):
    return number_of(item) % modulus != 0


def expand(most, item):
    for part in range(number_of(item) % most):
        yield number_of(item) * 5 + part


def with_noise(item):
    return number_of(item) + random.randrange(100) + int(np.random.randint(100))


def noisy_parts(item):
    return (random.randrange(1000) for _ in range(number_of(item) % 3))


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def faulty(function, modulus, fail, item):
    if number_of(item) % modulus == 1:
        fail()
    return function(item)


def refuse():
    raise ValueError("bad item")


def kill_once(path):
    if not os.path.exists(path):
        open(path, "w").close()
        kill()


def batches(items, size, drop_last):
    for batch in iter(lambda: list(itertools.islice(items, size)), []):
        if len(batch) == size or not drop_last:
            yield batch


class Numbers:
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return range(7, 7 + self.length)[index]


class Again:
    def __init__(self, length):
        self.length = length

    def __iter__(self):
        return iter(Numbers(self.length))


class Pipeline:
    """A random one. `plain` gives its items, as far as `is_ordered` and `is_known` say."""

    def __init__(self, seed, executor, folder, *, kills, workers=None):
        self.rng = rng = random.Random(seed)
        self.folder, self.kills, self.workers = folder, kills, workers
        length, kind = rng.choice([0, 1, 7, 40, 150]), rng.choice("lsag")
        source = Numbers(length) if kind in "ls" else Again(length)
        self.plain = lambda: iter(source)
        self.is_ordered = self.is_known = self.is_repeatable = True
        self.is_read_once, self.is_batch, self.is_indexed = kind == "g", False, kind in "ls"
        given = {"l": list, "g": iter}.get(kind, lambda same: same)(source)
        limit = rng.choice([1, None])
        self.stream = zrt.stream(given, executor=executor, seed=seed, memory_limit=limit)
        for number in range(rng.randint(1, 6)):
            self.add_stage(number)

    def then(self, stream, step):
        before, self.stream = self.plain, stream
        self.plain = lambda: step(before())

    def add_stage(self, number):
        rng, stream = self.rng, self.stream
        kind = rng.choice(
            "map map filter flat_map noise batch batch unbatch shuffle repeat take shard".split()  # noqa: SIM905
        )
        count = rng.randint(1, 9)
        if kind in ("batch", "take", "shard"):
            if not self.is_repeatable:
                return
            self.is_known &= self.is_ordered
        if kind in ("map", "filter", "flat_map", "noise"):
            self.add_function(kind, count + 1, number)
        elif kind == "batch":
            drop_last = rng.random() < 0.3
            batched = stream.batch(count, drop_last=drop_last, collate=list)
            self.then(batched, lambda items: batches(items, count, drop_last))
            self.is_batch = True
        elif kind == "unbatch" and self.is_batch:
            self.then(stream.unbatch(), itertools.chain.from_iterable)
            self.is_batch = False
        elif kind == "shuffle":
            by_index = self.is_indexed and rng.random() < 0.5
            self.stream, self.is_ordered = stream.shuffle(None if by_index else count * 2), False
            self.is_indexed = by_index
        elif kind == "repeat" and not self.is_read_once:
            before, self.stream = self.plain, stream.repeat(count % 4)
            self.plain = lambda: (item for _ in range(count % 4) for item in before())
        elif kind == "take":
            self.then(stream.take(count * 6), lambda items: itertools.islice(items, count * 6))
        elif kind == "shard":
            self.then(stream.shard(2, count % 2), lambda i: itertools.islice(i, count % 2, None, 2))
        self.is_indexed &= kind in ("map", "filter", "noise", "shuffle")

    def add_function(self, kind, count, number):
        rng, options = self.rng, {"workers": self.workers if number % 2 else None}
        if rng.random() < 0.15:
            options["ordered"] = self.is_ordered = self.is_repeatable = False
        self.is_batch &= kind == "filter"
        if kind == "noise":
            self.is_known = self.is_indexed = False
            method, function = rng.choice([("map", with_noise), ("flat_map", noisy_parts)])
            self.stream = getattr(self.stream, method)(function, **options)
            return
        plain = partial({"map": add, "filter": is_kept, "flat_map": expand}[kind], count)
        function, fault, modulus = plain, rng.choice(["", "", "raise", "kill", "once"]), 0
        if fault == "raise" or (fault == "kill" and self.kills):
            modulus, options["on_error"] = (5 if fault == "raise" else 53), lambda error: None
            function = partial(faulty, plain, modulus, refuse if fault == "raise" else kill)
        elif fault == "once" and self.kills:
            function = partial(faulty, plain, 7, partial(kill_once, self.folder / str(number)))
            options["retries"] = 2  # two processes may both find no file

        def step(items):
            good = (item for item in items if not modulus or number_of(item) % modulus != 1)
            if kind == "flat_map":
                return itertools.chain.from_iterable(map(plain, good))
            return (map if kind == "map" else filter)(plain, good)

        self.then(getattr(self.stream, kind)(function, **options), step)


def as_bag(items):
    return collections.Counter(map(repr, items))


def check(seed, executor, folder, kills):
    make = partial(Pipeline, seed, executor, folder, kills=kills)
    pipeline = make()
    whole = list(pipeline.stream)
    if pipeline.is_known:
        expected = list(pipeline.plain())
        assert whole == expected if pipeline.is_ordered else as_bag(whole) == as_bag(expected)
    rng, resumed, state = random.Random(seed), [], None
    for count in (rng.randint(0, len(whole)), rng.randint(0, 3), None):
        with iter(make(workers=1 if kills and count is None else None).stream) as iterator:
            if state is not None:
                iterator.load_state_dict(state)
            resumed += itertools.islice(iterator, count)
            state = json.loads(json.dumps(iterator.state_dict()))
    assert resumed == whole if pipeline.is_repeatable else as_bag(resumed) == as_bag(whole)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 100), marks=pytest.mark.slow)])
def test_pipelines_give_what_generators_give_and_resume(seeds, executor, tmp_path):
    for seed in seeds:
        print("seed", seed)
        check(seed, executor, tmp_path, kills=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "seeds", [range(100, 112), pytest.param(range(112, 200), marks=pytest.mark.slow)]
)
def test_kills_cost_only_their_items(seeds, executor, tmp_path):
    for seed in seeds:
        print("seed", seed)
        (folder := tmp_path / str(seed)).mkdir()
        check(seed, executor, folder, kills=True)
