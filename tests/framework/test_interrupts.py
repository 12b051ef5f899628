import asyncio
import faulthandler
import itertools
import os
import queue
import signal
import threading

import pytest

from tests.transport.test_interrupts import interrupt_at
from zrt.framework import interrupts


@pytest.fixture(autouse=True)
def usual_handlers():
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGUSR1)}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def test_every_handler_runs_once_when_the_outermost_block_ends():
    seen = []
    signal.signal(signal.SIGUSR1, lambda number, _: seen.append(number))
    with pytest.raises(KeyboardInterrupt), interrupts.deferred():
        with interrupts.deferred():
            for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGINT):
                signal.raise_signal(number)
        seen.append("end")
    assert seen == ["end", signal.SIGUSR1]


def test_an_interrupt_at_any_point_runs_all_of_a_block_or_none_and_restores_the_handlers():
    def block():
        with interrupts.deferred():
            done.append(1)
            done.append(2)

    signal.signal(signal.SIGUSR1, print)
    for point in itertools.count():
        done = []
        interrupt = interrupt_at(point, block)
        assert done in ([], [1, 2])
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert signal.getsignal(signal.SIGUSR1) is print
        if interrupt is None:
            break
    assert point > 20


def test_a_second_ctrl_c_ends_a_block_that_takes_too_long(monkeypatch):
    monkeypatch.setattr(interrupts, "_INSIST_SECONDS", 0)
    steps = []
    with pytest.raises(KeyboardInterrupt), interrupts.deferred():
        for step in range(3):
            signal.raise_signal(signal.SIGINT)
            steps.append(step)
    assert steps == [0]


def test_an_event_loop_hears_of_a_deferred_signal_once():
    async def main():
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, seen.append, "signal")
        with interrupts.deferred():
            signal.raise_signal(signal.SIGUSR1)
        for _ in range(5):
            await asyncio.sleep(0)

    seen = []
    asyncio.run(main())
    assert seen == ["signal"]


def test_a_handler_that_c_code_installed_stays(tmp_path):
    signal.signal(signal.SIGUSR1, lambda *_: None)
    with open(tmp_path / "dump", "w") as dump:
        faulthandler.register(signal.SIGUSR1, dump, all_threads=False, chain=True)
        with interrupts.deferred():
            pass
        signal.raise_signal(signal.SIGUSR1)
        faulthandler.unregister(signal.SIGUSR1)
    assert "most recent call first" in (tmp_path / "dump").read_text()


def test_a_signal_to_another_thread_ends_a_wait(monkeypatch):
    monkeypatch.setattr(interrupts, "SIGNAL_CHECK_SECONDS", 0.01)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
        interrupts.take(queue.SimpleQueue())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_block_has_the_usual_handlers():
    with interrupts.deferred():
        if not (child := os.fork()):
            os._exit(signal.getsignal(signal.SIGINT) is not signal.default_int_handler)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.timeout(method="thread")  # The other method uses this timer.
def test_no_signal_leaves_a_lock_held():
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(200):
            lock = interrupts.RLock()
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4)
                while True:
                    with lock:
                        pass
            except KeyboardInterrupt:
                assert not lock._is_owned()
    finally:
        signal.signal(signal.SIGALRM, before)
