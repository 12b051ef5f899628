import ctypes
import os
import select
import struct
import time


def wait_until(condition, seconds=30):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.01)
    return found


def wait_for_file(path):
    while not os.path.exists(path):
        time.sleep(0.005)


def hold_gil(pipe, library="PyDLL"):
    """Wait for the named pipe in a system call that any signal would end."""
    with open(pipe, "rb") as end:
        request = ctypes.create_string_buffer(struct.pack("ihh", end.fileno(), select.POLLIN, 0))
        return getattr(ctypes, library)(None).poll(request, 1, 60_000)
