"""All that making a process of the user's program needs of other software's private APIs.

`tests/calls/forking/test_internals.py` fails when one of them changes.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import itertools
import logging
import multiprocessing
import os
import sys
import threading
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

_GET_ROBUST_LIST = {"x86_64": 274, "aarch64": 100}  # a system call's number
_SEMAPHORE_BYTES, _THREAD_BYTES = 64, 4096  # more than a `sem_t` and a `struct pthread`
_WORD = ctypes.sizeof(ctypes.c_void_p)

# Untyped views, since no stub has these names.
_atexit: Any = atexit
_finalize: Any = weakref.finalize
_logging: Any = logging
_threading: Any = threading
_process: Any = multiprocessing.process
_libc = ctypes.PyDLL(None)


def environment() -> dict[bytes, bytes]:
    """The dict behind `os.environ`, which compares a hundred times as fast."""
    return os.environb._data  # type: ignore[attr-defined, no-any-return]


def frames_by_thread() -> dict[int, FrameType]:
    return sys._current_frames()


def frames_of_other_threads() -> dict[int, FrameType]:
    """A frame that holds itself would keep the variables of all its callers until a collection."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return frames


def pandas_options(pandas: Any) -> dict[str, Any]:
    """The nested dict behind `pandas.get_option`."""
    return pandas._config.config._global_config  # type: ignore[no-any-return]


def is_being_imported(module: object) -> bool:
    return bool(getattr(getattr(module, "__spec__", None), "_initializing", False))


def kernels_pipe_port(kernel: Any) -> int | None:
    """Through which a Jupyter kernel's forks print."""
    return getattr(kernel.iopub_thread, "_pipe_port", None)


# Exit


_own_handlers: list[Callable[[], object]] = []


def at_exit(handler: Callable[[], object]) -> None:
    """For zrt's own handlers, which know of forks, and which a fork keeps."""
    _own_handlers.append(handler)
    atexit.register(handler)


def before_threads_end(handler: Callable[[], object]) -> None:
    """It runs at exit, while threads can still be started."""
    with contextlib.suppress(RuntimeError):  # the program is exiting already
        _threading._register_atexit(handler)


def run_exit_handlers() -> None:
    """Join threads, then run `atexit`'s handlers, as Python does."""
    try:
        _threading._shutdown()
    finally:
        _atexit._run_exitfuncs()


def forget_exit_handlers() -> list[object]:
    """In a fork. Returns what they held, whose own finalizers must not run either."""
    held: list[object] = [*_finalize._registry.values()]
    _atexit._clear()
    for handler in _own_handlers:
        atexit.register(handler)
    _finalize._registry.clear()
    _finalize._registered_with_atexit = False
    _logging._handlerList.clear()
    if util := sys.modules.get("multiprocessing.util"):
        held += util._finalizer_registry.values()
        util._finalizer_registry.clear()
        atexit.register(util._exit_function)  # for what this process will start
    return held


# The state of the thread that forked


def renew_lock(lock: Any) -> None:
    # Until 3.13, a thread holds this one for as long as it lives.
    if lock is not getattr(threading.main_thread(), "_tstate_lock", None):
        lock._at_fork_reinit()


def forget_event_loop() -> None:
    """From 3.12 on, a fork does this itself."""
    events = sys.modules.get("asyncio.events")
    if sys.version_info < (3, 12) and events and hasattr(events._event_loop_policy, "_local"):
        policy = events._event_loop_policy
        policy._local = type(policy._local)()


# multiprocessing


def next_child_number() -> int:
    """What `multiprocessing` would have called this process's next child."""
    return int(next(_process._process_counter))


def become_child(name: str, number: int, parent_name: str, parent_pid: int) -> None:
    """What `multiprocessing.Process` does in a new process before it calls `run`."""
    current = multiprocessing.current_process()
    child: Any = _process.BaseProcess(name=name, daemon=False)
    child._identity = (*current._identity, number)
    child._parent_name, child._parent_pid = parent_name, parent_pid
    _process._current_process = child
    _threading.main_thread()._native_id = threading.get_native_id()
    _process._process_counter = itertools.count(1)
    _process._children = set()
    # The sentinel is never ready, because this process ends with its parent.
    _process._parent_process = _process._ParentProcess(parent_name, parent_pid, os.eventfd(0))
    if server := sys.modules.get("multiprocessing.forkserver"):
        preloaded = server._forkserver._preload_modules
        server._forkserver.__init__()  # only its parent can use a fork server
        server.set_forkserver_preload(preloaded)
    if util := sys.modules.get("multiprocessing.util"):
        util._run_after_forkers()


def resource_tracker_descriptor() -> int | None:
    tracker = sys.modules.get("multiprocessing.resource_tracker")
    return tracker._resource_tracker._fd if tracker else None


def manager_connections() -> list[Any]:
    """Those of this thread's proxies, which each make another after a fork."""
    managers = sys.modules.get("multiprocessing.managers")
    known = managers.BaseProxy._address_to_local.values() if managers else ()
    return [local.connection for local, _ in known if hasattr(local, "connection")]


def keep_script_from_children(spawn: Any, is_wanted: Any) -> None:
    """Have `multiprocessing.spawn` tell its children of the script only if `is_wanted()`."""
    describe = spawn.get_preparation_data

    def without_script(name: str) -> dict[str, Any]:
        data = describe(name)
        return {k: v for k, v in data.items() if not k.startswith("init_main_") or is_wanted()}

    spawn.get_preparation_data = without_script


# glibc


def thread_entry(thread: int) -> tuple[int, int] | None:
    """The routine and the argument that `pthread_create` was given, if this C library tells.

    The kernel knows an address inside each thread's `struct pthread`, where glibc keeps the two.
    """
    try:
        start = _robust_list(thread) - _robust_list(0) + threading.get_ident() + _entry_offset()
        return read_word(start), read_word(start + _WORD)
    except (ValueError, KeyError, OSError, OverflowError):
        return None


@functools.cache
def _entry_offset() -> int:
    """Found in a thread whose routine and argument are known."""
    handle, semaphore = ctypes.c_size_t(), ctypes.create_string_buffer(_SEMAPHORE_BYTES)
    routine = ctypes.cast(_libc.sem_wait, ctypes.c_void_p)
    _libc.sem_init(semaphore, 0, 1)
    if _libc.pthread_create(ctypes.byref(handle), None, routine, semaphore):
        raise OSError
    try:
        entry = bytes(routine) + bytes(ctypes.c_void_p(ctypes.addressof(semaphore)))
        return _read(handle.value, _THREAD_BYTES).index(entry)
    finally:
        _libc.pthread_join(handle, None)


def read_word(address: int) -> int:
    return int.from_bytes(_read(address, _WORD), sys.byteorder)


def _read(address: int, size: int) -> bytes:
    """An address that is not mapped is an `OSError`, and not a crash."""
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _robust_list(thread: int) -> int:
    head, size = ctypes.c_size_t(), ctypes.c_size_t()
    if _libc.syscall(
        _GET_ROBUST_LIST[os.uname().machine], thread, *map(ctypes.byref, (head, size))
    ):
        raise OSError
    return head.value
