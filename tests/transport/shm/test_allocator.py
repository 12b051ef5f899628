"""numpy's allocations in the arena."""

import ctypes
import gc
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.transport.peer import MIB, arena_bytes
from zrt.transport.shm import memory

pytestmark = pytest.mark.skipif(not memory.has_allocator(), reason="the C extension is not built")


def test_every_threads_large_outputs_go_with_no_copy(spawn):
    def send_three(side):
        made = [np.ones(MIB) * 2, np.ones(8)]
        thread = threading.Thread(target=lambda: made.append(np.ones(MIB)))
        thread.start()
        thread.join()
        return side.send(side.address, *made)

    assert spawn().do(send_three) == [("shared memory", 0), ("inline", 1), ("shared memory", 0)]


def test_zeros_are_zero_in_a_used_block_and_large_ones_commit_nothing(spawn):
    def check(side):
        np.full(4 * MIB, 7, np.uint8)
        assert not np.zeros(4 * MIB, np.uint8).any()
        sparse = np.zeros(512 * MIB, np.uint8)
        sparse[-1] = 1
        return arena_bytes()

    assert spawn().do(check) == 4 * MIB


def test_resizing_keeps_the_contents(spawn):
    def check(side):
        array = np.arange(MIB)
        for length in (2 * MIB, 100, MIB):
            array.resize(length, refcheck=False)
            assert array[:100].tolist() == list(range(100))
        assert np.fromiter(iter(range(MIB)), np.int64).sum() == MIB * (MIB - 1) // 2
        assert np.fromstring("1 " * 100_000, sep=" ").sum() == 100_000
        del array
        return memory.usage().in_use

    assert spawn().do(check) == 0


def test_a_refusal_is_a_memory_error_with_a_reason(spawn):
    def check(side):
        memory.configure(limit=64 * MIB)
        for make in (np.empty, np.zeros):
            with pytest.raises(MemoryError, match="Unable to allocate"):
                make(65 * MIB, np.uint8)
        assert np.ones(MIB, np.uint8).all()
        return memory.last_refusal()

    reason = spawn().do(check)
    assert f"{65 * MIB} bytes" in reason and f"memory_limit is {64 * MIB} bytes" in reason


def test_threads_and_finalizers_allocate_and_free_at_once(spawn):
    def churn(side):
        wrong = []

        class Cycle:
            def __init__(self, stamp):
                self.me, self.stamp, self.array = self, stamp, np.full(40_000 + stamp, stamp)

            def __del__(self):
                if not (np.full(self.array.size, self.stamp) == self.array).all():
                    wrong.append(self.stamp)

        def work():
            for stamp in range(200):
                Cycle(stamp * 100)

        gc.set_threshold(3)
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        gc.collect()
        return wrong, memory.usage().in_use

    assert spawn().do(churn) == ([], 0)


def test_what_interrupts_an_allocation_comes_out_as_itself(spawn):
    def interrupted(interrupt, name):
        """Allocate with an interrupt right after the arena's method of that name."""
        arena = memory.current().arena
        method = getattr(arena, name)

        def once(*args, **options):
            delattr(arena, name)
            result = method(*args, **options)
            interrupt()
            return result

        setattr(arena, name, once)
        try:
            np.ones(MIB)
            np.ones(1)
        except BaseException as error:
            return error

    def abort():
        thread = ctypes.c_ulong(threading.get_ident())
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(GeneratorExit))

    def time_out(*args):
        raise TimeoutError("too slow")

    def check(side):
        signal.signal(signal.SIGALRM, time_out)
        caught = []
        for name in ("_find", "_take"):
            caught.append(interrupted(lambda: signal.raise_signal(signal.SIGINT), name))
            caught.append(interrupted(lambda: signal.raise_signal(signal.SIGALRM), name))
            thread = threading.Thread(target=lambda n=name: caught.append(interrupted(abort, n)))
            thread.start()
            thread.join()
        names = list(map(repr, caught))
        caught.clear()
        return names, memory.usage().in_use

    expected = ["KeyboardInterrupt()", "TimeoutError('too slow')", "GeneratorExit()"]
    assert spawn().do(check) == (2 * expected, 0)


AT_EXIT = """
import atexit, os, numpy as np
from zrt.transport.shm import memory

class Late:
    def __del__(self, write=os.write):
        write(1, b"%d " % (self.array + self.array).sum())

memory.adopt_process()
late = Late()
late.array = np.ones(1 << 20)
atexit.register(lambda: os.write(1, b"%d " % (late.array * 3).sum()))
if pid := os.fork():
    os.waitpid(pid, 0)
"""


def test_arrays_last_through_a_normal_exit_also_in_a_child():
    printed = subprocess.check_output([sys.executable, "-c", AT_EXIT])
    assert list(map(int, printed.split())) == [3 * MIB, 2 * MIB] * 2
