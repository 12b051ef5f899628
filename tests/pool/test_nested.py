"""Tasks that use their executor, and futures and actors that travel."""

import asyncio
import concurrent.futures
import multiprocessing
import os
import sys
import time

import numpy as np
import pytest

import zrt
from tests.faults.harness import is_running
from tests.graph_defs import eventually
from zrt import errors

LARGE = 1 << 18


def by_result(executor, function, values):
    return [future.result() for future in [executor.submit(function, n) for n in values]]


def by_map(executor, function, values):
    return list(executor.map(function, values))


def by_wait(executor, function, values):
    done, _ = concurrent.futures.wait([executor.submit(function, n) for n in values])
    return [future.result() for future in done]


def by_as_completed(executor, function, values):
    futures = [executor.submit(function, n) for n in values]
    return [future.result() for future in concurrent.futures.as_completed(futures)]


def by_inputs(executor, function, values):
    return executor.submit(list, [executor.submit(function, n) for n in values]).result()


class Fibonacci:
    """It gives the processes that it ran in, too."""

    def __init__(self, gather):
        self.gather = gather

    def __call__(self, n):
        if n < 2:
            return n, {os.getpid()}
        (a, first), (b, second) = self.gather(zrt.current_executor(), self, [n - 1, n - 2])
        return a + b, first | second


@pytest.mark.slow
@pytest.mark.parametrize("gather", [by_result, by_map, by_wait, by_as_completed, by_inputs])
def test_recursion_needs_no_process_for_each_waiting_task(executor, gather):
    value, pids = executor.submit(Fibonacci(gather), 10).result()
    assert value == 55 and len(pids) <= 16  # 88 tasks wait


@pytest.mark.parametrize("options", [{}, {"ordered": False}, {"chunksize": 2}])
def test_a_task_maps_to_large_results(anywhere, options):
    def total():
        arrays = zrt.current_executor().map(np.ones, [1 << 16] * 4, **options)
        return sum(array.sum() for array in arrays)

    assert anywhere.submit(total).result() == 1 << 18


def test_an_executor_with_options_is_an_argument(executor):
    hasty = executor.options(timeout=0.01)
    late = executor.submit(lambda given: given.submit(time.sleep, 600).exception(), hasty)
    assert isinstance(late.result(), TimeoutError)


@pytest.mark.slow
def test_recursion_on_a_cluster(on_cluster):
    assert on_cluster.submit(Fibonacci(by_result), 7).result()[0] == 13


def with_timeout(future):
    return future.result(timeout=60)


def by_polling(future):
    while not future.done():
        time.sleep(0.001)
    return future.result()


def by_asyncio(future):
    async def wait():
        return await asyncio.wrap_future(future)

    return asyncio.run(wait())


def on_a_thread(future):
    with concurrent.futures.ThreadPoolExecutor() as threads:
        return threads.submit(future.result).result()


@pytest.mark.slow
def test_every_way_of_waiting_gives_up_the_only_place():
    with zrt.Executor(1) as single:
        for wait in (with_timeout, by_polling, by_asyncio, on_a_thread):
            assert single.submit(lambda wait: wait(single.submit(abs, -3)), wait).result() == 3


@pytest.mark.slow
def test_a_child_shares_its_parents_process_and_crash_unless_it_has_options():
    def parent(function, **options):
        outcome = zrt.current_executor().options(**options).submit(function)
        return outcome.exception() or outcome.result() == os.getpid()

    with zrt.Executor(1) as single:
        assert single.submit(parent, os.getpid).result() is True
        assert "parent' was lost" in str(single.submit(parent, os.abort).exception())
        assert single.submit(parent, os.getpid, timeout=60).result() is False
        assert "abort' was lost" in str(single.submit(parent, os.abort, retries=1).result())


@pytest.mark.slow
def test_a_child_in_place_has_a_whole_stack_and_nesting_has_a_limit(executor):
    def recurse(depth):
        return depth and recurse(depth - 1)

    def nest(depth):
        recurse(sys.getrecursionlimit() // 20 * (depth == 0))
        return depth and 1 + zrt.current_executor().submit(nest, depth - 1).result()

    assert executor.submit(nest, 99).result() == 99
    with pytest.raises(errors.ResourceExhaustedError, match="more than 100 deep"):
        executor.submit(nest, 100).result()


def test_a_chain_of_tasks_that_do_not_wait_has_no_limit(executor):
    def hand_on(left):
        return zrt.current_executor().submit(hand_on, left - 1) if left else "end"

    outcome = executor.submit(hand_on, 150)
    while isinstance(outcome, concurrent.futures.Future):
        outcome = outcome.result()
    assert outcome == "end"


def test_a_future_outlives_the_process_that_made_it(anywhere, gate):
    wait = gate.task()

    class Maker:
        def make(self):
            executor = zrt.current_executor()
            return [executor.submit(wait, np.ones(LARGE)), executor.put(np.arange(LARGE))]

    with anywhere.actor(Maker) as maker:
        made = maker.make()
        pending, stored = made.result()
    gate.open()
    assert pending.result().sum() == LARGE and stored.result()[-1] == LARGE - 1
    assert anywhere.submit(lambda futures: futures[0].result().sum(), made).result() == LARGE


def test_a_tasks_errors_and_cancels_reach_the_task_that_waits(anywhere, gate):
    wait = gate.task()

    def parent():
        executor = zrt.current_executor()
        running = executor.submit(wait)
        queued = executor.submit(abs, running)
        seen = [queued.cancel(), queued.cancelled(), running.abort()]
        return seen, executor.submit(int, "x").exception()

    seen, error = anywhere.submit(parent).result()
    assert seen == [True] * 3 and isinstance(error, ValueError)


def test_an_abort_reaches_the_tasks_that_only_it_waited_for(tmp_path):
    def sleep(name):
        (tmp_path / name).write_text(str(os.getpid()))
        time.sleep(600)

    def parent():
        executor = zrt.current_executor().options(timeout=600)
        first, second = (executor.submit(sleep, name) for name in "ab")
        return first.result(), second.result()

    def pid(name):
        eventually(lambda: (tmp_path / name).exists() and (tmp_path / name).read_text())
        return int((tmp_path / name).read_text())

    with zrt.Executor(5) as executor:
        wanted = executor.submit(sleep, "wanted")
        roots = executor.submit(parent), executor.submit(max, wanted, executor.submit(sleep, "c"))
        pids, spared = list(map(pid, "abc")), pid("wanted")
        assert all(root.abort() for root in roots)
        eventually(lambda: not any(map(is_running, pids)))
        assert is_running(spared) and wanted.abort()


class Log:
    def __init__(self):
        self.entries = []

    def add(self, *entry):
        self.entries.append(entry)
        return self.entries

    def pid(self):
        return os.getpid()


@pytest.mark.slow
def test_an_abort_reaches_the_calls_of_an_actor_that_only_its_task_has(gate, monkeypatch):
    def parent():
        zrt.current_executor().actor(gate.task)().result()

    monkeypatch.setenv("ZRT_ABORT_GRACE_SECONDS", "0.1")
    with zrt.Executor(1) as executor:  # whose shutdown would wait for the call
        future = executor.submit(parent)
        eventually(gate.entered.exists)
        assert future.abort()


def test_a_task_that_is_being_aborted_starts_no_more_children(gate):
    def parent(wait):
        try:
            wait()
        finally:
            zrt.current_executor().submit(time.sleep, 3600)

    with zrt.Executor(1) as executor:  # whose end would wait for the child
        future = executor.submit(parent, gate.task())
        eventually(gate.entered.exists)
        assert future.abort()
        eventually(lambda: not executor.maker.links.leaving)
        assert not executor.maker.scheduler.unfinished


def test_each_caller_of_a_shared_actor_keeps_its_order(anywhere):
    def write(log, name):
        return len([log.add(name, n) for n in range(50)][-1].result())

    with anywhere.actor(Log) as log:
        assert min(anywhere.map(write, [log] * 3, "abc")) >= 50
        entries = log.add("end", 0).result()
    for name in "abc":
        assert [n for who, n in entries if who == name] == list(range(50))


def test_an_actor_ends_with_its_last_handle_wherever_that_is(executor):
    class Keeper:
        def keep(self, handle):
            self.handle = handle

        def ask(self):
            return self.handle.pid().result()

    log = executor.submit(lambda: zrt.current_executor().actor(Log)).result()
    with executor.actor(Keeper) as keeper:
        keeper.keep(log).result()
        del log
        time.sleep(0.1)
        pid = keeper.ask().result()
        assert is_running(pid)
        keeper.keep(None)
        eventually(lambda: not is_running(pid))


def test_an_actor_that_waits_for_its_own_call_gets_an_error(executor):
    class Caller:
        def call(self, other, *others):
            return other.call(*others).result() if other else "done"

        def through_a_task(self, other):
            return zrt.current_executor().submit(lambda: other.call(None).result()).result()

    with executor.actor(Caller) as first, executor.actor(Caller) as second:
        for future in first.call(first, None), first.call(second, first, None):
            assert "can never start" in str(future.exception())
        assert "can never start" in str(first.through_a_task(first).exception())
        assert first.through_a_task(second).result() == first.call(second, None).result() == "done"


def test_any_process_may_call_an_actor(executor):
    with executor.actor(Log) as log, zrt.Executor(1) as other:
        assert other.submit(lambda log: log.add(1).result(), log).result() == [(1,)]
        child = multiprocessing.get_context("fork").Process(target=lambda: log.add(2).result())
        child.start()
        child.join()
        assert log.add(3).result() == [(1,), (2,), (3,)]


def test_only_a_task_has_a_current_executor():
    with pytest.raises(errors.FailedPreconditionError, match="only in a task"):
        zrt.current_executor()
