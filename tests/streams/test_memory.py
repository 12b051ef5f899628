"""What is made ahead of the reader keeps to the limit."""

import itertools
import time

import numpy as np
import pytest

import zrt

MIB = 1 << 20


def settled(log):
    """The items that have been made, once that has stopped. Too early a look finds fewer."""
    before = -1
    while before != (before := log.stat().st_size):
        time.sleep(0.1)
    return before


def make(log, n):
    with open(log, "a") as file:
        file.write("x")
    return np.full(MIB, n % 251, np.uint8)


STREAMS = {
    "map": lambda items, log: items.map(lambda n: make(log, n)),
    "bytes": lambda items, log: items.map(lambda n: make(log, n).tobytes()),
    "two stages": lambda items, log: items.map(lambda n: make(log, n)).map_with(lambda: np.copy),
    "flat_map": lambda items, log: items.flat_map(
        lambda _: (make(log, n) for n in itertools.count())
    ),
}


@pytest.mark.parametrize("kind", STREAMS)
def test_a_reader_that_pauses_finds_the_limit_kept(executor, tmp_path, kind):
    items = zrt.stream(itertools.count(), executor=executor, memory_limit=6 * MIB)
    with iter(STREAMS[kind](items, log := tmp_path / "log")) as iterator:
        kept = list(itertools.islice(iterator, 20))
        assert settled(log) - len(kept) <= 6
        assert sum(stage.bytes_held for stage in iterator.stats()) <= 6 * MIB
    assert [item[-1] for item in kept] == list(range(20))


def test_items_that_grow_large_are_no_longer_made_in_long_chunks(executor, tmp_path):
    log = tmp_path / "log"
    items = zrt.stream(range(10**6), executor=executor, memory_limit=6 * MIB)
    with iter(items.map(lambda n: n if n < 5000 else make(log, n))) as iterator:
        assert sum(1 for _ in itertools.islice(iterator, 5030)) == 5030
        assert settled(log) - 30 <= 8  # the tasks that were out already make one each


def test_items_above_the_limit_still_come(executor):
    items = zrt.stream(range(6), executor=executor, memory_limit=1)
    parts = items.map(lambda n: np.full(MIB, n)).flat_map(lambda array: [array] * 2).batch(4)
    assert [batch[:, 0].tolist() for batch in parts] == [[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]


def test_batches_outlive_their_processes_and_may_be_written():
    batches = list(zrt.stream(range(8)).map(lambda n: np.full(MIB, n, np.uint8)).batch(2))
    batches[0] += 10
    assert [batch[:, -1].tolist() for batch in batches] == [[10, 11], [2, 3], [4, 5], [6, 7]]
