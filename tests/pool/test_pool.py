"""`zrt.Pool`, with `multiprocessing`'s thread pool as the judge of its interface."""

import itertools
import multiprocessing
import multiprocessing.pool
import os
import queue
import subprocess
import sys
import time
from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pytest

import zrt


@pytest.fixture(scope="module")
def pool():
    with zrt.Pool(2) as pool:
        yield pool


def invert(number):
    return 1 / number


def failing_input():
    yield from (1, 2, 4)
    raise KeyError("input")


def outcomes(iterator):
    found = []
    while True:
        try:
            found.append(next(iterator))
        except StopIteration:
            return found
        except Exception as error:
            found.append(type(error))


def with_callbacks(method, *arguments):
    seen = []
    result = method(*arguments, callback=seen.append, error_callback=lambda e: seen.append(type(e)))
    result.wait()
    return seen, result.ready(), result.successful()


PROGRAMS = [
    lambda pool: pool.apply(int, ["11"], {"base": 2}),
    lambda pool: pool.map(invert, range(1, 100)),
    lambda pool: pool.map(invert, iter([1, 2]), 5),
    lambda pool: pool.map(invert, [1, 0]),
    lambda pool: pool.map(invert, []),
    lambda pool: pool.map(invert, failing_input()),
    lambda pool: pool.starmap(divmod, [(7, 2), [9, 4]]),
    lambda pool: with_callbacks(pool.apply_async, invert, [2]),
    lambda pool: with_callbacks(pool.apply_async, invert, [0]),
    lambda pool: with_callbacks(pool.map_async, invert, [1, 2, 4]),
    lambda pool: with_callbacks(pool.starmap_async, divmod, [(1, 1), (1, 0)]),
    lambda pool: outcomes(pool.imap(invert, [1, 0, 2])),
    lambda pool: outcomes(pool.imap(invert, failing_input())),
    lambda pool: outcomes(pool.imap(invert, failing_input(), 2)),
    lambda pool: outcomes(pool.imap(invert, [])),
    lambda pool: list(pool.imap(invert, range(1, 10_000))),
    lambda pool: sorted(pool.imap_unordered(invert, range(1, 10_000))),
    lambda pool: sorted(pool.imap_unordered(invert, range(1, 100), 7)),
    lambda pool: pool.imap(invert, [1], 0),
    lambda pool: pool.join(),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs_give_what_they_do_on_the_standard_pool(pool, program):
    def run(pool):
        return outcomes(map(program, [pool]))

    with multiprocessing.pool.ThreadPool(2) as standard:
        assert run(pool) == run(standard)


@pytest.mark.slow
def test_a_task_may_name_its_pool_but_not_use_it():
    program = """
import zrt
class Solver:
    def run(self):
        return pool.map(self.solve, [1, 2])
    def solve(self, n):
        return -n
with zrt.Pool(1) as pool:
    assert Solver().run() == [-1, -2]
    pool.apply(Solver().run)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "A pool has 'map' only in the process that made it" in ended.stderr.splitlines()[-1]


def test_a_crash_fails_only_its_item(pool):
    def work(number):
        return os._exit(1) if number == 500 else number

    found = outcomes(pool.imap(work, range(1000)))
    assert issubclass(found.pop(500), BrokenProcessPool) and len(set(found)) == 999
    with pytest.raises(BrokenProcessPool):
        pool.map(work, range(1000))


def test_what_cannot_be_pickled_is_an_error(pool):
    with pytest.raises(multiprocessing.pool.MaybeEncodingError):
        pool.apply(lambda: [iter(n for n in ())])
    with pytest.raises(TypeError, match="generator"):
        pool.apply(list, [(n for n in ())])


@pytest.mark.slow
@pytest.mark.parametrize(("size", "most"), [(1, 5000), (1 << 22, 50)])
def test_imap_reads_an_endless_input_only_so_far(size, most):
    numbers = itertools.count()
    with zrt.Pool(1) as pool:
        results = pool.imap(lambda number: np.empty(size), numbers)
        assert len(list(map(len, itertools.islice(results, 10)))) == 10
        for _ in range(3):
            pool.apply(time.sleep, [0.02])
        assert next(numbers) < most


def test_the_input_of_imap_may_wait_for_its_results(pool):
    (work := queue.Queue()).put(0)
    for number in pool.imap_unordered(lambda n: n + 1, iter(work.get, None)):
        work.put(number if number < 5 else None)
    assert number == 5


@pytest.mark.slow
def test_join_finishes_all_work_and_callbacks(tmp_path):
    pool, seen = zrt.Pool(2, maxtasksperchild=2500), []
    kept = pool.imap(lambda _: os.getpid(), range(6000))
    pool.imap_unordered(lambda n: (tmp_path / str(n)).touch(), range(10))
    pool.apply_async(abs, [-1], callback=seen.append)
    pool.close()
    with pytest.raises(ValueError, match="not running"):
        pool.apply(int)
    pool.join()
    pids = list(kept)
    assert len(pids) == 6000 and len(set(pids)) > 2
    assert seen == [1] and len(os.listdir(tmp_path)) == 10


def test_terminate_ends_running_work():
    with zrt.Pool(1) as pool:
        pid = pool.apply(os.getpid)
        result, results = pool.apply_async(time.sleep, [600]), pool.imap(abs, itertools.count())
        for wait in (result.get, results.next):
            with pytest.raises(multiprocessing.TimeoutError):
                wait(0.01)
    pool.join()
    assert not os.path.exists(f"/proc/{pid}")
    with pytest.raises(CancelledError):
        result.get()


def test_the_program_exits_without_waiting_for_an_open_pool():
    code = "import time, zrt; pool = zrt.Pool(1); result = pool.apply_async(time.sleep, [600])"
    assert subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.STDOUT) == b""
