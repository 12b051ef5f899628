import asyncio
import concurrent.futures
import itertools
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import zrt
from tests.transport.test_interrupts import interrupt_at
from zrt.calls.futures import Future
from zrt.transport.envelope import Envelope

PATIENCE = 20


@pytest.fixture
def session(cluster):
    with zrt.Graph().as_default() as graph, zrt.Session(cluster.target, graph) as session:
        yield session


@pytest.fixture
def gate():
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize(
    "wait",
    [
        lambda future: future.result(PATIENCE),
        lambda future: concurrent.futures.wait([future], PATIENCE).done.pop().result(),
        lambda future: next(concurrent.futures.as_completed([future], PATIENCE)).result(),
        lambda future: asyncio.run(awaited(future)),
    ],
)
def test_a_callback_may_wait_for_another_future(wait):
    first, second, seen = Future(), Future(), concurrent.futures.Future()

    def callback(_):
        threading.Timer(0.01, second.resolve_soon, [lambda: 2]).start()
        seen.set_result(wait(second))

    first.add_done_callback(callback)
    first.resolve_soon(lambda: 1)
    assert seen.result(PATIENCE) == 2


async def awaited(future):
    return await asyncio.wrap_future(future)


def test_a_result_that_is_slow_to_make_holds_up_no_other(gate):
    slow, quick = Future(), Future()
    slow.resolve_soon(gate.wait)
    quick.resolve_soon(lambda: 1)
    assert quick.result(PATIENCE) == 1
    assert (slow.running(), slow.cancel(), slow.done()) == (True, False, False)
    with pytest.raises(TimeoutError, match=r"^$"):
        slow.result(0)


def test_a_cancelled_future_is_done_for_everyone_at_once():
    calls = []
    future = Future(lambda: calls.append("on_cancel"))
    future.add_done_callback(lambda _: calls.append("before"))
    assert future.cancel() and future.cancel()
    future.add_done_callback(lambda _: calls.append("after"))
    future.resolve(lambda: calls.append("produced"))
    assert calls == ["on_cancel", "before", "after"]
    assert concurrent.futures.wait([future], 0).done == {future}
    with pytest.raises(concurrent.futures.CancelledError, match=r"^$"):
        future.exception()


def test_a_callback_that_raises_is_logged_and_the_next_one_runs(caplog):
    future, ran = Future(), threading.Event()
    future.add_done_callback(lambda _: 1 / 0)
    future.add_done_callback(lambda _: ran.set())
    future.resolve(lambda: int("x"))
    assert ran.wait(PATIENCE)
    assert "ZeroDivisionError" in caplog.text
    with pytest.raises(ValueError, match="invalid literal"):
        future.result()


@pytest.mark.parametrize("cancel", [False, True])
def test_an_interrupt_in_any_method_leaves_the_future_usable(cancel):
    def use():
        future.add_done_callback(id)
        assert not (future.done() or future.running() or future.cancelled())
        try:
            future.result(0)
        except TimeoutError:
            assert not cancel or future.cancel()

    usual = signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor(1) as other_thread:
        for point in itertools.count():
            future = Future()
            interrupt = interrupt_at(point, use)
            other_thread.submit(future.resolve, lambda: 1).result(PATIENCE)
            assert other_thread.submit(concurrent.futures.wait, [future], 0).result(PATIENCE).done
            assert future.cancelled() or future.result() == 1
            if interrupt is None:
                break
    signal.signal(signal.SIGINT, usual)
    assert point > 15


@pytest.mark.slow
def test_steps_end_and_time_out_while_stdout_is_blocked(session, monkeypatch, gate):
    class Blocked:
        def write(self, text):
            writing.set()
            gate.wait()
            written.append(text)

    writing, written = threading.Event(), []
    printer = zrt.py_func(lambda: print("hello"), [], [])
    waiter = zrt.FIFOQueue(1, [np.int32]).dequeue()
    monkeypatch.setattr(sys, "stdout", Blocked())
    printing = session.submit(printer)
    assert writing.wait(PATIENCE)
    assert session.submit(zrt.constant(1)).result(PATIENCE) == 1
    error = session.submit(waiter, timeout=0.2).exception(PATIENCE)
    assert isinstance(error, zrt.errors.DeadlineExceededError)
    assert printing.result(PATIENCE) is None
    assert not written
    gate.set()
    session.run(printer)
    assert written == ["hello\n"] * 2


def test_a_future_that_an_interrupted_wait_left_locked_holds_up_no_deadline(session):
    queue = zrt.FIFOQueue(1, [np.int32])
    taken = queue.dequeue()
    locked = session.submit(taken)
    with locked._condition:
        session.run(queue.enqueue(np.int32(7)))
        error = session.submit(zrt.FIFOQueue(1, [np.int32]).dequeue(), timeout=0.2).exception(
            PATIENCE
        )
        assert isinstance(error, zrt.errors.DeadlineExceededError)
    assert locked.result(PATIENCE) == 7


def test_a_step_times_out_while_another_copies_its_results(session, monkeypatch, gate):
    def open_slowly(envelope, **how):
        if how.get("private"):
            copying.set()
            gate.wait()
        return usual_open(envelope, **how)

    copying, usual_open = threading.Event(), Envelope.open
    waiter = session.make_callable(zrt.FIFOQueue(1, [np.int32]).dequeue())
    monkeypatch.setattr(Envelope, "open", open_slowly)
    slow = session.submit(zrt.constant(np.ones(1 << 15)))
    assert copying.wait(PATIENCE)
    error = waiter.submit(timeout=0.1).exception(PATIENCE)
    assert isinstance(error, zrt.errors.DeadlineExceededError)
    gate.set()
    assert slow.result(PATIENCE).sum() == 1 << 15
