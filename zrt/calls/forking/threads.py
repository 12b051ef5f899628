"""Whether this process's other threads allow a fork, which leaves them all behind.

A library whose threads are gone waits for them for ever, so only those known here are allowed.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

from zrt.calls import internals
from zrt.calls.forking.unsafe import UnsafeFork
from zrt.framework.cpus import ThreadPools

# Python threads, by the module of their outermost function. Nothing in a fork waits for these.
_HARMLESS_MODULES = (
    "execnet.",  # pytest-xdist's
    "IPython.core.history.",
    "ipykernel.",
    "logging.handlers.",  # a QueueListener
    "multiprocessing.queues.",  # a queue starts another
    "multiprocessing.resource_sharer.",
    "pytest_timeout.",
    "tqdm.",
)
# They only wrap a thread's function.
_WRAPPERS = "threading.", "concurrent.futures.thread.", "decorator."
# Native threads, by their names.
_HARMLESS_NAMES = "ZMQbg/", "jemalloc_bg_thd"
# Native threads with no name, by the library that started them, which starts more after a fork.
_HARMLESS_LIBRARIES = (
    "libarrow.so",
    "libopenblas",
    "libscipy_openblas",
    "libtorch_cpu.so",
    "pyduccfft.",  # scipy.fft's
    "pypocketfft.",  # and before scipy 1.18
)
# Work of the user's on a thread of zrt's, such as a future's callback, gets this long to end.
_USER_CODE_SECONDS = 2.0
# A Python thread is a native one for a moment before it starts, and after it was joined.
_PASSING_SECONDS = 0.25
_EXITING = 0x4  # PF_EXITING, among a thread's flags


def check_python_threads() -> None:
    end = time.monotonic() + _USER_CODE_SECONDS
    while busy := _busy_thread():
        if time.monotonic() > end:
            raise UnsafeFork(f"the thread {busy!r} is running the program's code")
        time.sleep(0.001)


def _busy_thread() -> str | None:
    """A harmless one that is in the user's code for now. Any other is an error."""
    threads = {thread.ident: thread for thread in threading.enumerate()}
    busy = None
    for ident, frame in internals.frames_of_other_threads().items():
        thread, modules = threads.get(ident), _modules_of(frame)
        name = getattr(thread, "name", "")
        if name.startswith("zrt-"):
            if not all(map(_is_zrts_work, modules)):
                busy = name
            continue
        if isinstance(thread, threading.Timer):
            modules.append(f"{getattr(thread.function, '__module__', '')}.")
        entry = next((module for module in modules if not module.startswith(_WRAPPERS)), "")
        if name == "MainThread" or not entry.startswith(_HARMLESS_MODULES):
            raise UnsafeFork(f"the thread {name or entry.rstrip('.')!r} is running")
        if "__main__." in modules[modules.index(entry) :]:  # such as a cell in a kernel's subshell
            busy = name
    return busy


def _modules_of(frame: FrameType | None) -> list[str]:
    """Outermost first, each with a dot at its end."""
    modules = []
    while frame is not None:
        modules.append(f"{frame.f_globals.get('__name__')}.")
        frame = frame.f_back
    return modules[::-1]


def _is_zrts_work(module: str) -> bool:
    package = module.partition(".")[0]
    if package in ("importlib", "_frozen_importlib"):  # a fork would have half a module
        return False
    return package in ("zrt", "zmq") or package in sys.stdlib_module_names


@contextlib.contextmanager
def openblas_at_rest() -> Iterator[None]:
    """For a fork that is taken whatever runs: OpenBLAS hangs in one while its threads have work."""
    with contextlib.ExitStack() as restore:
        try:
            _busy_thread()
        except UnsafeFork:
            import threadpoolctl

            pools = threadpoolctl.ThreadpoolController().select(internal_api="openblas")
            restore.enter_context(pools.limit(limits=1))
            while any(map(_is_running_openblas, map(int, os.listdir("/proc/self/task")))):
                time.sleep(0.001)
        yield


def _is_running_openblas(thread: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2].startswith(b"R") and "openblas" in _library_of(
            thread
        )
    return False


def check_native_threads(pools: ThreadPools) -> None:
    if parallel := sys.modules.get("numba.np.ufunc.parallel"):
        with contextlib.suppress(ValueError):  # it has run nothing in parallel
            raise UnsafeFork(f"numba has started its {parallel.threading_layer()} threads")
    if not _unknown_threads():
        return
    pools.stop()
    end = time.monotonic() + _PASSING_SECONDS
    while unknown := _unknown_threads():
        name, library = unknown[0]
        if time.monotonic() > end or any(found not in ("", _python()) for _, found in unknown):
            which = f"the native thread {name!r}" if name else "a native thread"
            raise UnsafeFork(f"{which}{library and f' of {library}'} is running")
        time.sleep(0.001)


def _unknown_threads() -> list[tuple[str, str]]:
    """Each one's own name, if it has one, and its library."""
    frames, listed = internals.frames_of_other_threads(), threading.enumerate()
    # A thread that native code started is listed too, even after it has left Python.
    judged = {threading.get_native_id(), *(t.native_id for t in listed if t.ident in frames)}
    # Those that `_thread` started were judged too, but have no native id to be known by.
    unlisted = len(frames.keys() - {thread.ident for thread in listed})
    (own_name, _), unknown = _name_and_flags(os.getpid()), []
    for thread in map(int, os.listdir("/proc/self/task")):
        if thread in judged:
            continue
        try:
            name, flags = _name_and_flags(thread)
        except OSError:  # it has ended
            continue
        if flags & _EXITING or name.startswith(_HARMLESS_NAMES):
            continue
        library = _library_of(thread)
        if unlisted and library == _python():
            unlisted -= 1
        elif name != own_name or not library.startswith(_HARMLESS_LIBRARIES):
            unknown.append(("" if name == own_name else name, library))
    return unknown


def _name_and_flags(thread: int) -> tuple[str, int]:
    with open(f"/proc/self/task/{thread}/stat", "rb", buffering=0) as file:
        name, _, fields = os.fsdecode(file.read()).partition("(")[2].rpartition(")")
    return name, int(fields.split()[6])


def _library_of(thread: int) -> str:
    """The name of the file whose code it runs, or nothing."""
    if (entry := internals.thread_entry(thread)) is None:
        return ""
    routine, argument = entry
    library = _library_at(routine)
    if library.startswith("libstdc++"):  # a std::thread, whose object's class is its starter's
        with contextlib.suppress(OSError):
            return _library_at(internals.read_word(argument))
    return library


def _python() -> str:
    return _library_at(ctypes.cast(ctypes.pythonapi.Py_IsInitialized, ctypes.c_void_p).value or 0)


def _library_at(address: int) -> str:
    info = (ctypes.c_char_p * 4)()  # a `Dl_info`, which begins with the path
    ctypes.PyDLL(None).dladdr(ctypes.c_void_p(address), info)
    return os.path.basename(os.fsdecode(info[0] or b""))
