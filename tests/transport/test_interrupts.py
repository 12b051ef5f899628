"""Ctrl-C, at every point where Python can deliver it."""

import gc
import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.transport.peer import PATIENCE, Note, arena_files
from zrt.transport.shm import memory

SIZE = memory.SHARED_FROM_BYTES


def interrupt_at(point, work):
    """Run `work`, interrupted at that entry to a function or return from a built-in one."""
    points = itertools.count()

    def profile(frame, event, argument):
        if event in ("call", "c_return") and next(points) == point:
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.setprofile(profile)
    try:
        work()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.setprofile(None)
    assert next(points) <= point, "the interrupt was swallowed"
    return None


def interrupt_everywhere(side, cold):
    def round_trip(address, number):
        side.endpoint.send(
            address, Note(number), [np.int8(1), np.full(SIZE // 8, number)], tag=number
        )
        while (envelope := side.inbox.receive(PATIENCE)).message.number != number:
            envelope.discard()
        return envelope.open(private=True)[1]

    def client(pool):
        for point in itertools.count():
            if cold:
                memory.trim()
            # The traceback keeps the interrupted frames, as an interactive prompt does.
            interrupt = interrupt_at(point, lambda n=point: round_trip(side.address, -1 - n))
            side.endpoint.cancel_sends(-1 - point)
            result = pool.submit(round_trip, side.address, point).result(PATIENCE)
            if interrupt is None:
                break
            del interrupt
            pool.submit(round_trip, side.address, point + 10_000).result(PATIENCE)
            assert (result == point).all()
            del result
        return point

    gc.disable()
    with ThreadPoolExecutor(1) as pool:
        points = client(pool)
    gc.collect()
    side.endpoint.close()
    return points, memory.usage(), arena_files()


@pytest.mark.parametrize("cold", [False, True])
def test_an_interrupt_anywhere_leaves_the_endpoint_usable_and_leaks_nothing(spawn, cold):
    points, usage, files = spawn().do(lambda side: interrupt_everywhere(side, cold))
    assert points > 100
    assert (usage, files) == ((0, 0, 0), {})


def test_a_signal_ends_a_wait(spawn):
    def wait(side):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            side.inbox.receive()
        side.send(side.address)
        return side.receive().message

    assert spawn().do(wait) == Note()
