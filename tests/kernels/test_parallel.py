import os
import threading
import weakref

import numpy as np
import pytest

from tests.kernels.math.support import threads
from zrt.kernels import parallel

PATIENCE = 30


@pytest.fixture(autouse=True)
def two_threads():
    with threads(2):
        yield


def on_both_threads(function):
    barrier = threading.Barrier(2, timeout=PATIENCE)
    parallel.for_each(lambda _: (barrier.wait(), function()), range(2))


def test_every_item_is_seen_once_when_calls_nest():
    seen = []
    parallel.for_each(lambda i: parallel.for_each(seen.append, range(i, i + 10)), range(0, 200, 10))
    assert sorted(seen) == list(range(200))


def test_one_thread_means_the_caller_alone():
    seen = set()
    with threads(1):
        parallel.for_each(lambda _: seen.add(threading.get_ident()), range(100))
    assert seen == {threading.get_ident()}


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_reaches_the_caller(in_caller):
    caller = threading.get_ident()

    def fail():
        if (threading.get_ident() == caller) == in_caller:
            raise KeyError("boom")

    with pytest.raises(KeyError, match="boom"):
        on_both_threads(fail)


def test_floating_point_warnings_are_off():
    modes = []
    on_both_threads(lambda: modes.extend(np.geterr().values()))
    assert modes == ["ignore"] * 8


def test_a_busy_pool_neither_delays_a_caller_nor_keeps_its_items():
    arrived, release = threading.Barrier(3, timeout=PATIENCE), threading.Event()
    hog = threading.Thread(
        target=parallel.for_each, args=(lambda _: (arrived.wait(), release.wait()), range(2))
    )
    hog.start()
    try:
        arrived.wait()
        items = [np.zeros(1), np.zeros(1)]
        parallel.for_each(lambda item: item.fill(1), items)
        assert items == [1, 1]
        last = weakref.ref(items.pop())
        assert last() is None
    finally:
        release.set()
        hog.join()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_its_own_pool():
    on_both_threads(lambda: None)
    if not (child := os.fork()):
        try:
            on_both_threads(lambda: None)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(("length", "smallest"), [(0, 1), (5, 1), (100, 30), (3, 10), (1001, 1)])
def test_shares_cover_the_range(length, smallest):
    parts = [range(length)[share] for share in parallel.shares(length, smallest)]
    assert [i for part in parts for i in part] == list(range(length))
    assert min(map(len, parts)) >= min(smallest, length)
