"""A task that goes straight to its process, because the executor was idle."""

import concurrent.futures
import itertools
import os
import signal
import threading
import time

import numpy as np
import pytest

import zrt
from tests.graph_defs import eventually
from tests.transport.test_interrupts import interrupt_at


def count_call(step=1):
    os.environ["CALLS"] = str(calls := int(os.environ.get("CALLS", "0")) + step)
    return calls


def open_for(executor, function):
    executor.submit(function, 0).result()
    while not executor.maker._direct.process:
        executor.submit(function, 0).result()


def directly(executor, function, argument):
    """Its future. A timer may close the way first, but rarely."""
    open_for(executor, function)
    return executor.submit(function, argument)


@pytest.mark.slow
def test_the_scheduler_does_not_hear_of_it(anywhere):
    def is_unheard():
        future = directly(anywhere, abs, -3)
        return not anywhere.maker.scheduler.unfinished and future.result() == 3

    eventually(is_unheard)


@pytest.fixture(scope="module")
def alone():
    with zrt.Executor(1) as executor:
        yield executor


def with_callback(future):
    called = threading.Event()
    future.add_done_callback(lambda _: called.set())
    assert called.wait(30)


@pytest.mark.parametrize(
    "wait",
    [
        lambda future: eventually(future.done),
        lambda future: eventually(lambda: "finished" in repr(future)),
        lambda future: eventually(lambda: future.task.outcome),  # nobody asks
        lambda future: concurrent.futures.wait([future], 30).done,
        lambda future: list(concurrent.futures.as_completed([future], 30)),
        with_callback,
    ],
)
def test_it_runs_once_however_it_is_waited_for(alone, wait):
    future = directly(alone, count_call, 1)
    wait(future)
    assert future.result(0) + 1 == alone.submit(count_call).result()


def test_it_may_be_the_argument_of_the_next(anywhere):
    assert anywhere.submit(abs, directly(anywhere, abs, -3)).result() == 3


def test_a_large_result_an_error_and_a_slow_task_take_the_usual_way(anywhere):
    assert directly(anywhere, np.ones, 1 << 20).result().sum() == 1 << 20
    assert "negative" in str(directly(anywhere, np.ones, -1).exception())
    assert directly(anywhere, time.sleep, 0.02).result() is None


def test_it_can_be_aborted_and_its_process_can_die(alone):
    future = directly(alone, time.sleep, 600)
    assert future.running() and not future.cancel() and future.abort()
    with pytest.raises(concurrent.futures.BrokenExecutor, match="SIGKILL"):
        directly(alone, signal.raise_signal, signal.SIGKILL.value).result()


def test_a_result_that_nobody_has_read_survives_its_process():
    with zrt.Executor(1) as executor:
        pid = executor.submit(os.getpid).result()
        future = directly(executor, abs, -3)
        eventually(lambda: executor.maker._direct._inbox.has_message() or future.task.outcome)
        time.sleep(0.05)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: future.task.outcome)
        assert future.result() == 3


def test_an_interrupt_at_any_point_neither_loses_nor_repeats_it(alone):
    for point in itertools.count():
        open_for(alone, count_call)
        before, futures = alone.submit(count_call, 0).result(), []

        def work(futures=futures):
            futures.append(alone.submit(count_call, 1))
            futures[0].result()

        interrupt = interrupt_at(point, work)
        after = alone.submit(count_call, 0).result(30)
        assert [future.result(30) for future in futures] == [before + 1] * len(futures)
        assert after - before in (len(futures), 1)
        if interrupt is None:
            break
    assert point > 50 and not alone.maker.scheduler.unfinished


def test_threads_take_turns_at_it(executor):
    def add_up(first):
        return sum(executor.submit(abs, -n).result(30) for n in range(first, first + 300))

    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        assert sum(threads.map(add_up, (0, 300, 600))) == sum(range(900))
