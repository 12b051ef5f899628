"""`zrt.torch.DataLoader`, with PyTorch's own as the judge."""

import contextlib
import gc
import itertools
import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import zrt

torch = pytest.importorskip("torch")
data = torch.utils.data
DataLoader = zrt.torch.DataLoader

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:.*is multi-threaded"),
]


class Records(data.Dataset):
    offset = 0

    def __len__(self):
        return 23

    def __getitem__(self, index):
        image = torch.full((200, 200), float(index + self.offset))
        return {"image": image, "pair": (np.arange(3) + index, f"n{index}"), "weight": index / 2}


class Numbers(data.Dataset):
    offset = 0

    def __len__(self):
        return 23

    def __getitem__(self, index):
        info = data.get_worker_info()
        return index + self.offset, -1 if info is None else info.id


class Several(Numbers):
    def __getitems__(self, indices):
        return [-index for index in indices]


class Noisy(Numbers):
    def __getitem__(self, index):
        return index, random.random(), np.random.rand(), torch.rand(()).item()


class Uneven(data.IterableDataset):
    """Each worker has another number of items, in a random order."""

    def __iter__(self):
        info = data.get_worker_info()
        id = 0 if info is None else info.id
        for number in random.sample(range(5 + 6 * id), 5 + 6 * id):
            yield 100 * id + number, np.random.rand(), torch.rand(()).item()


class Faulty(Numbers):
    def __init__(self, fault):
        self.fault = fault

    def __getitem__(self, index):
        if index == 5:
            self.fault()
        return index


def set_offset(id):
    data.get_worker_info().dataset.offset = 1000 * (id + 1)


def plain(batch):
    if isinstance(batch, torch.Tensor):
        small = batch.tolist() if batch.numel() < 100 else batch.sum((-1, -2)).tolist()
        return str(batch.dtype), tuple(batch.shape), small
    if isinstance(batch, dict):
        return {name: plain(value) for name, value in batch.items()}
    return (type(batch), *map(plain, batch)) if isinstance(batch, list | tuple) else batch


def seed_all(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def passes(kind, dataset, options, count=2):
    seed_all(3)
    loader = kind(dataset, **options())
    return [[plain(batch) for batch in loader] for _ in range(count)], torch.rand(()).item()


def generator():
    return torch.Generator().manual_seed(5)


CASES = {
    "records": (Records, lambda: {"batch_size": 4, "shuffle": True, "num_workers": 2}),
    "no workers": (Records, lambda: {"batch_size": 4, "shuffle": True, "drop_last": True}),
    "no batches": (Numbers, lambda: {"batch_size": None, "shuffle": True, "num_workers": 2}),
    "persistent": (
        Numbers,
        lambda: {"batch_size": 3, "shuffle": True, "num_workers": 2, "persistent_workers": True},
    ),
    "generator": (
        Numbers,
        lambda: {"batch_size": 3, "shuffle": True, "num_workers": 1, "generator": generator()},
    ),
    "weighted": (
        Numbers,
        lambda: {
            "sampler": data.WeightedRandomSampler(range(23), 9, generator=generator()),
            "num_workers": 2,
            "worker_init_fn": set_offset,
        },
    ),
    "getitems": (
        Several,
        lambda: {"batch_sampler": [[3, 1], [2], [0]], "num_workers": 1, "collate_fn": tuple},
    ),
    "iterable": (Uneven, lambda: {"batch_size": 2, "num_workers": 3}),
    "iterable, persistent": (
        Uneven,
        lambda: {"batch_size": 2, "num_workers": 2, "drop_last": True, "persistent_workers": True},
    ),
    "iterable, no workers": (Uneven, lambda: {"batch_size": 2}),
}


SLOW = "no batches", "generator", "weighted"


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (case in SLOW)) for case in CASES]
)
def test_it_gives_the_batches_of_pytorch_and_a_new_loader_resumes_in_the_second_pass(case):
    make, options = CASES[case]
    seed_all(3)
    loader = DataLoader(make(), **options())
    first, iterator = list(map(plain, loader)), map(plain, loader)
    begun = [next(iterator), next(iterator)]
    state = json.loads(json.dumps(loader.state_dict()))
    rest = list(iterator)
    given = [first, begun + rest], torch.rand(()).item()
    assert given == passes(data.DataLoader, make(), options)
    seed_all(99)
    resumed = DataLoader(make(), **options())
    resumed.load_state_dict(state)
    assert list(map(plain, resumed)) == rest != []
    assert torch.rand(()) == torch.rand((), generator=torch.Generator().manual_seed(99))


@pytest.mark.parametrize("options", [{}, {"num_samples": 9}, {"replacement": True}])
def test_each_shuffled_batch_leaves_the_generator_as_pytorch_does(options):
    def run(kind, size, drop_last):
        sampler = data.RandomSampler(range(6), generator=(own := generator()), **options)
        loader = kind(range(6), size, sampler=sampler, drop_last=drop_last)
        drawn = [(b.tolist(), torch.rand((), generator=own)) for _ in range(2) for b in loader]
        return drawn, len(iter(loader)), torch.rand((), generator=own)

    for given in itertools.product([3, 4, 7], [False, True]):
        assert run(DataLoader, *given) == run(data.DataLoader, *given)


def test_a_state_from_between_passes_gives_the_next_pass():
    loader, resumed = (DataLoader(Noisy(), 4, True, generator=generator()) for _ in range(2))
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    assert list(map(plain, resumed)) == list(map(plain, loader))


def test_after_the_last_batch_only_lightning_is_at_the_next_pass():
    loader, resumed = DataLoader(range(4), 2), DataLoader(range(4), 2)
    lightning = {"__name__": "lightning.pytorch.utilities.combined_loader", "loader": loader}
    lengths = []
    for _ in itertools.islice(loader, 2):
        for state in loader.state_dict(), eval("loader.state_dict()", lightning):
            resumed.load_state_dict(state)
            lengths.append(len(list(resumed)))
    assert lengths == [1, 1, 0, 2]


def test_an_unordered_pass_resumes_with_other_workers():
    loader = DataLoader(range(40), 3, True, num_workers=2, in_order=False)
    first = torch.cat(list(itertools.islice(loader, 5)))
    resumed = DataLoader(range(40), 3, True)
    resumed.load_state_dict(loader.state_dict())
    assert sorted(torch.cat([first, *resumed]).tolist()) == list(range(40))


def test_a_stored_state_opens():
    stored = json.loads((Path(__file__).parent / "state_version_1.json").read_text())
    loader = DataLoader(range(20), 3, shuffle=True)
    loader.load_state_dict(stored["state"])
    assert [batch.tolist() for batch in loader] == stored["rest"]


def test_a_state_that_does_not_fit_is_refused():
    loader = DataLoader(range(20), 3, sampler=list(range(20)))
    next(iter(loader))
    with pytest.raises(zrt.errors.InvalidArgumentError, match="does not fit"):
        DataLoader(range(20), 4).load_state_dict(loader.state_dict())
    other = DataLoader(range(20), 3, sampler=list(range(20))[::-1])
    other.load_state_dict(loader.state_dict())
    with pytest.raises(zrt.errors.InvalidArgumentError, match="sampler does not give"):
        iter(other)


def test_random_transforms_are_the_same_for_any_number_of_workers():
    made = [
        passes(
            DataLoader, Noisy(), lambda n=n: {"batch_size": 2, "shuffle": True, "num_workers": n}
        )
        for n in (0, 3)
    ]
    assert made[0] == made[1]
    draws = [x for one in made[0][0] for batch in one for column in batch[2:] for x in column[2]]
    assert len(set(draws)) == len(draws) == 2 * 3 * 23


class Seeds(Numbers):
    def __getitem__(self, index):
        return str((torch.initial_seed(), data.get_worker_info().seed))


def test_workers_have_the_initial_seeds_of_pytorch():
    given = Seeds(), lambda: {"num_workers": 2, "batch_size": 8}, 1
    assert passes(DataLoader, *given) == passes(data.DataLoader, *given)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_dataset_that_changes_between_passes_is_seen_as_pytorch_sees_it(persistent):
    def run(kind):
        loader = kind(dataset := Numbers(), 8, num_workers=1, persistent_workers=persistent)
        next(iter(loader))
        dataset.offset = 100
        return list(map(plain, loader))

    assert run(DataLoader) == run(data.DataLoader)


class Shards(data.IterableDataset):
    """Its workers share the items only if they all draw the same order."""

    def __init__(self):
        self.generator = random.Random(0)

    def __iter__(self):
        return iter(self.generator.sample(range(20), 20)[data.get_worker_info().id :: 2])


@pytest.mark.parametrize("default", ["fork", pytest.param("forkserver", marks=pytest.mark.slow)])
def test_the_generators_of_a_dataset_are_as_they_were_in_each_worker(monkeypatch, default):
    monkeypatch.setattr("multiprocessing.get_start_method", lambda allow_none: None)
    monkeypatch.setattr("multiprocessing.get_all_start_methods", lambda: [default])
    assert sorted(DataLoader(Shards(), None, num_workers=2)) == list(range(20))


def test_what_pytorch_can_fork_need_not_be_pickled(monkeypatch, tmp_path):
    script = sys.modules["__main__"]
    for kind in (Batch := type("Batch", (list,), {})), (Bad := type("Bad", (Exception,), {})):
        kind.__module__ = "__main__"
        monkeypatch.setattr(script, kind.__name__, kind, raising=False)

    class Stored(Numbers):
        def __getitem__(self, index):
            if index == 2:
                raise Bad
            return database.execute("select ?", [index]).fetchone()[0]

    with (
        contextlib.closing(sqlite3.connect(tmp_path / "db")) as database,
        tempfile.NamedTemporaryFile() as file,
        ThreadPoolExecutor() as threads,
    ):
        database.execute("create table items (id)")
        threads.submit(int)
        monkeypatch.setattr(script, "file", file, raising=False)
        options = {"collate_fn": Batch, "multiprocessing_context": "fork"}
        iterator = iter(DataLoader(Stored(), 2, num_workers=1, **options))
        assert type(first := next(iterator)) is Batch and first == [0, 1]
        with pytest.raises(Bad):
            next(iterator)
        assert len(list(iterator)) == 10 and os.path.exists(file.name)


def refuse():
    raise KeyError("no such label")


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(("fault", "kind"), [(refuse, KeyError), (crash, RuntimeError)])
def test_a_fault_names_its_item_and_the_pass_goes_on(fault, kind):
    iterator = iter(DataLoader(Faulty(fault), 4, num_workers=2))
    first = next(iterator)
    with pytest.raises(kind, match="the dataset's item 5"):
        next(iterator)
    assert torch.cat([first, *iterator]).tolist() == [*range(4), *range(8, 23)]


def stall():
    time.sleep(600)


def test_a_timeout_says_where_the_worker_is():
    iterator = iter(DataLoader(Faulty(stall), sampler=[5], num_workers=1, timeout=0.2))
    while True:  # it may time out while the worker is starting
        with pytest.raises(RuntimeError, match=r"timed out after 0\.2 seconds") as raised:
            next(iterator)
        if "in stall" in str(raised.value):
            break


def test_leaving_the_loop_ends_the_workers_and_keeps_the_batches():
    before = set(psutil.Process().children(recursive=True))
    gc.disable()
    try:
        kept = list(itertools.islice(DataLoader(Records(), 4, num_workers=2), 2))
        assert set(psutil.Process().children(recursive=True)) <= before
    finally:
        gc.enable()
    kept[0]["image"] += 1
    assert [batch["image"][:, 0, 0].tolist() for batch in kept] == [[1, 2, 3, 4], [4, 5, 6, 7]]


@pytest.mark.slow
def test_importing_zrt_does_not_import_torch():
    code = "from zrt import *; import sys; stream(range(3)); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_its_start_does_not_hang_while_another_thread_is_in_openblas():
    script = """\
import threading, numpy as np
from zrt.torch import DataLoader
def multiply(square=np.ones((600, 600))):
    while not done.is_set():
        square @ square
done = threading.Event()
threading.Thread(target=multiply).start()
sums = [sum(map(int, DataLoader(range(20), num_workers=2))) for _ in range(8)]
done.set()
assert sums == [190] * 8
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
