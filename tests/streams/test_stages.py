"""What each stage gives."""

import collections
import dataclasses
import itertools
import os
import random
import sqlite3
import time

import numpy as np
import pytest

import zrt
from zrt.errors import InvalidArgumentError

Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture
def stream(executor):
    return lambda source, **options: zrt.stream(source, executor=executor, **options)


def same(item):
    return item


def record(n):
    return {"image": np.full((300, 300), n, np.float32), "pair": Pair(n, f"n{n}"), "list": [n]}


def test_a_batch_is_stacked_inside_dicts_and_tuples(stream):
    first, last = stream(range(5)).map(record).batch(3)
    assert first["image"].shape == (3, 300, 300) and first["image"].dtype == np.float32
    assert last["image"][:, 0, 0].tolist() == last["pair"].left.tolist() == [3, 4]
    assert (last["pair"].right, last["list"]) == (["n3", "n4"], [[3], [4]])
    rows = stream(range(5)).map(record).batch(3).unbatch()
    assert [(row["image"][0, 0], row["pair"]) for row in rows] == [
        (n, (n, f"n{n}")) for n in range(5)
    ]


@pytest.mark.parametrize("items", [[1, None], [2**70, 1], [2**53 + 1, 0.5], [2**63 + 1, -1]])
def test_numbers_that_no_dtype_holds_stay_a_list(items):
    assert list(zrt.stream(items).batch(2)) == [items]


def test_arrays_of_different_dtypes_lose_nothing():
    [batch] = zrt.stream([np.ones(100_000, np.int8), np.full(100_000, 0.5)]).batch(2)
    assert batch[:, 0].tolist() == [1, 0.5]


def test_items_that_cannot_be_stacked_are_named(stream):
    with pytest.raises(ValueError, match=r"shapes, \(2,\) and \(3,\), in item\['x'\]") as raised:
        list(stream([1, 1, 2, 3]).map(lambda n: {"x": np.ones(n)}).batch(2))
    assert (raised.value.stage, raised.value.item_index) == ("batch(2)", 2)


def test_endless_sources_and_endless_stages(stream):
    assert list(stream(itertools.count()).map(abs).take(3)) == [0, 1, 2]
    assert list(stream([5, 0]).flat_map(itertools.count).take(3)) == [5, 6, 7]
    assert list(stream([1, 2]).map(abs).repeat().take(5)) == [1, 2, 1, 2, 1]
    assert list(stream([]).map(abs).repeat()) == []


@dataclasses.dataclass
class Point:
    x: list


def test_items_may_be_of_any_type(stream):
    items = [None, Point([1]), b"x" * 500_000, {1, 2}, ValueError, range(3), None]
    assert list(stream(items).map(same)) == list(stream(iter(items)).map(same)) == items


@pytest.mark.parametrize("has_executor", [False, True])
def test_items_and_errors_have_the_classes_of_the_reader(executor, has_executor):
    @dataclasses.dataclass
    class Row:
        number: int

    class Bad(Exception):
        pass

    def make(number):
        if not number:
            raise Bad
        return Row(number)

    errors, items = [], zrt.stream([0, 1], executor=executor if has_executor else None)
    assert list(items.map(make, on_error=errors.append)) == [Row(1)]
    assert list(map(type, errors)) == [Bad]


def test_a_source_or_a_function_may_give_one_buffer_again_and_again(stream):
    def reusing(count):
        buffer, point = np.zeros(3), Point([0])
        for buffer[0] in range(count):
            point.x[0] = int(buffer[0])
            yield {"buffer": buffer, "point": point}

    def read(item):
        return int(item["buffer"][0]), item["point"].x[0]

    expected = [(n, n) for n in range(300)]
    assert list(stream(reusing(300)).map(read).batch(7, collate=list).unbatch()) == expected
    assert list(map(read, stream([300]).flat_map(reusing))) == expected


def test_the_source_is_read_on_the_thread_of_the_reader(stream):
    database = sqlite3.connect(":memory:")
    try:
        assert list(stream(database.execute("values (1), (2)")).map(sum)) == [1, 2]
    finally:
        database.close()


def test_what_is_not_indexed_by_position_is_iterated(stream):
    pandas = pytest.importorskip("pandas")
    assert list(stream({5: "a", 0: "b"}).map(str)) == ["5", "0"]
    assert list(stream(pandas.Series([7, 8], index=[1, 0])).map(int)) == [7, 8]


class Model:
    def __init__(self):
        self.calls = 0

    def __call__(self, item):
        self.calls += 1
        return os.getpid(), self.calls


def test_map_with_makes_its_function_once_in_each_process(stream):
    calls = collections.defaultdict(list)
    for pid, call in stream(range(20)).map_with(Model, workers=2).take(15).repeat(2):
        calls[pid].append(call)
    assert len(calls) == 2 and all(made == list(range(1, len(made) + 1)) for made in calls.values())


def test_workers_is_the_number_of_processes(stream):
    assert len(set(stream(range(50)).map(lambda _: os.getpid(), workers=1))) == 1


def test_an_unordered_stage_does_not_wait_for_a_slow_item(stream, tmp_path):
    def wait(item):
        while item == 0 and not (tmp_path / "go").exists():
            time.sleep(0.005)
        return item

    items = iter(stream(range(30)).map(wait, ordered=False))
    assert 0 not in (first := list(itertools.islice(items, 20)))
    (tmp_path / "go").touch()
    assert sorted([*first, *items]) == list(range(30))


@pytest.mark.parametrize(("length", "buffer"), [(50, None), (5000, None), (500, 100)])
def test_a_shuffle_is_new_in_each_pass_and_follows_the_seed(length, buffer):
    shuffled, again = (zrt.stream(range(length), seed=1).shuffle(buffer) for _ in range(2))
    first, second = list(shuffled), list(shuffled)
    assert sorted(first) == sorted(second) == list(range(length))
    assert list(again) == first != second
    if buffer is None:
        assert abs(np.corrcoef(first, range(length))[0, 1]) < 3 / length**0.5


def test_a_huge_sequence_is_shuffled_at_once():
    assert len(set(zrt.stream(range(10**15)).shuffle().take(100))) == 100


def test_shards_share_the_items():
    shards = [zrt.stream(range(100), seed=0).shuffle().shard(3, index) for index in range(3)]
    assert sorted(itertools.chain(*shards)) == list(range(100))


def draw(item):
    return item, random.random(), np.random.rand()


@pytest.mark.slow
def test_random_transforms_follow_the_seed_for_any_number_of_workers(stream):
    def two_passes(workers):
        made = stream(range(20), seed=4).map(draw, workers=workers).map(draw).repeat(2)
        return list(made) + list(made)

    one = two_passes(1)
    assert one == two_passes(None)
    draws = [number for (_, *first), *second in one for number in first + second]
    assert len(set(draws)) == len(draws) == 320


def test_stats_name_the_slow_stage(stream):
    def slow(item):
        time.sleep(0.05)

    with iter(stream(range(12)).filter(bool).map(slow).batch(4)) as iterator:
        list(iterator)
    stats = iterator.stats()
    assert [stage.items for stage in stats] == [12, 11, 11, 3]
    assert stats.slowest.name == "map(slow)" and stats.slowest.busy >= 0.55
    assert str(stats).splitlines()[3].endswith("<- slowest")


def test_a_stream_runs_in_a_task(executor):
    def total():
        parts = zrt.stream(range(5), executor=zrt.current_executor()).flat_map(range)
        return sum(parts.map(abs))

    assert executor.submit(total).result() == 10


@pytest.mark.slow
def test_a_stream_runs_on_a_cluster():
    def crash_at_two(n):
        return os.abort() if n == 2 else n

    with zrt.LocalCluster(2) as cluster, zrt.Executor(target=cluster.target) as remote:
        errors = []
        good = zrt.stream(range(5), executor=remote).map(crash_at_two, on_error=errors.append)
        batches = good.map(record).batch(2).map_with(lambda: lambda batch: batch["image"].max())
        assert (list(batches), [error.item_index for error in errors]) == ([1, 4], [2])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: zrt.stream(iter([1])).shuffle(), "needs a sequence"),
        (lambda: zrt.stream([1]).batch(1).shuffle(), "must come before"),
        (lambda: zrt.stream(iter([1])).repeat(), "cannot be read again"),
        (lambda: zrt.stream([1]).shuffle().shard(2, 0), "Give the stream a seed"),
        (lambda: zrt.stream([1]).shard(2, 2), "below 2"),
        (lambda: zrt.stream([1]).batch(0), "at least 1"),
        (lambda: zrt.stream([1]).map(abs, timeout=0), "positive"),
        (lambda: zrt.stream([1], memory_limit="1G"), "whole number"),
    ],
)
def test_what_cannot_work_is_refused_at_once(make, message):
    with pytest.raises(InvalidArgumentError, match=message):
        make()
