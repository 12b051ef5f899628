"""A joblib backend: `joblib.parallel_config(backend="zrt")`."""

from __future__ import annotations

import functools
import itertools
import os
import pickle
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import joblib
import numpy as np
from joblib.externals.loky.process_executor import TerminatedWorkerError
from joblib.parallel import (
    AutoBatchingMixin,
    FallbackToBackend,
    ParallelBackendBase,
    SequentialBackend,
)

from zrt.calls.api.future import TaskFuture
from zrt.calls.packer import name_of
from zrt.calls.scheduling.failures import TaskLostError
from zrt.calls.timers import Timers
from zrt.framework.dtypes import Array
from zrt.pool import remote
from zrt.pool.executor import Executor, is_usable, runtime_of
from zrt.values.pickler import Captured

_DEFAULT_MAX_NBYTES = 1 << 20
_DEFAULT_IDLE_SECONDS = 300
# joblib gives the last five to every backend, for itself or for its "multiprocessing" one.
_OPTIONS = frozenset(
    [
        *("target", "initializer", "initargs", "idle_worker_timeout", "maxtasksperchild"),
        *("max_nbytes", "mmap_mode", "temp_folder", "prefer", "require", "verbose", "context"),
    ]
)


class _Setup(NamedTuple):
    target: str
    initializer: Callable[..., object] | None
    initargs: tuple[Any, ...]
    max_tasks: int | None

    def key(self) -> object:
        try:
            return cloudpickle.dumps(tuple(self))
        except Exception:  # such as a lock, which is the same only as itself
            return self.target, self.max_tasks, id(self.initializer), *map(id, self.initargs)


class _Warm:
    """One executor serves call after call, as loky's does, until its setup changes or it idles."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._timers = Timers()
        self._executor: Executor | None = None
        self._setup: tuple[object, _Setup] | None = None
        self._uses = 0

    def take(self, size: int, setup: _Setup) -> Executor:
        key = setup.key()
        with self._lock:
            self._uses += 1
            executor = self._executor
            if executor and self._setup and self._setup[0] == key and is_usable(executor):
                runtime_of(executor).resize(size)
                return executor
            target, initializer, initargs, max_tasks = setup
            options: Any = {"target": target, "max_tasks_per_child": max_tasks}
            # The old one shuts down when the last call that uses it drops it.
            self._executor = executor = Executor(size, None, initializer, initargs, **options)
            self._setup = key, setup
            return executor

    def drop_after(self, seconds: float) -> None:
        """Unless it is taken again before then."""
        self._timers.after(seconds, functools.partial(self._drop, self._uses))

    def _drop(self, uses: int) -> None:
        with self._lock:
            if uses == self._uses:
                self._executor = self._setup = None


_warm = _Warm()
os.register_at_fork(after_in_child=_warm.__init__)  # type: ignore[misc]


class _ArrayFiles:
    """Large arrays as memory-mapped files, for a call whose options ask for that."""

    def __init__(self, max_nbytes: int, mode: str, folder: str | None) -> None:
        if mode not in ("r", "r+", "w+", "c"):
            raise ValueError(f"mmap_mode must be None, 'r', 'r+', 'w+' or 'c', not {mode!r}.")
        self._max_nbytes = max_nbytes
        self._mode = "r+" if mode == "w+" else mode
        self._paths: dict[int, tuple[weakref.ref[Array], str]] = {}
        self._numbers = itertools.count()
        if folder:
            os.makedirs(folder, exist_ok=True)
        self._folder = tempfile.mkdtemp(prefix="zrt-joblib-", dir=folder)
        self.remove = weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def reduce(self, array: Array) -> Any | None:
        is_plain = type(array) is np.ndarray and not array.dtype.hasobject
        if not is_plain or array.nbytes <= self._max_nbytes:
            return None
        known = self._paths.get(id(array))
        if known is None or known[0]() is not array:
            np.save(path := os.path.join(self._folder, f"{next(self._numbers)}.npy"), array)
            known = self._paths[id(array)] = weakref.ref(array), path
        return np.load, (known[1], self._mode)


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True
    default_n_jobs = -1

    def __init__(
        self, nesting_level: int | None = None, inner_max_num_threads: int | None = None, **own: Any
    ) -> None:
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        self._options = _checked(own)
        self._executor: Executor | None = None
        self._files: _ArrayFiles | None = None
        self._futures: set[TaskFuture[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is None:
            return 1
        return n_jobs if n_jobs > 0 else max(int(joblib.cpu_count()) + 1 + n_jobs, 1)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **given: Any) -> int:
        self.parallel, size = parallel, self.effective_n_jobs(n_jobs)
        options = self._options | _checked(given)
        if size == 1:
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        initializer = options.get("initializer"), tuple(options.get("initargs", ()))
        setup = _Setup(options.get("target", ""), *initializer, options.get("maxtasksperchild"))
        self._take = functools.partial(_warm.take, size, setup)
        idle = options.get("idle_worker_timeout")
        self._idle_seconds = _DEFAULT_IDLE_SECONDS if idle is None else idle
        self._files = _files_for(options)
        threads, share = self.inner_max_num_threads, str(max(joblib.cpu_count() // size, 1))
        self._variables = {
            name: os.environ.get(name, share) if threads is None else str(threads)
            for name in self.MAX_NUM_THREADS_VARS
        }
        return size

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Any:
        executor = self._executor
        if executor is None or not is_usable(executor):
            executor = self._executor = self._take()
        batch: Any = Captured(func, self._files.reduce if self._files else None)
        call = functools.partial(remote.run_joblib_batch, self._variables, batch)
        if calls := getattr(func, "items", None):
            vars(call)["__qualname__"] = f"{name_of(calls[0][0])} (batches)"
        future = executor.submit(call)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    apply_async = submit  # before joblib 1.5

    def retrieve_result_callback(self, out: TaskFuture[Any]) -> Any:
        """The errors are of the classes that loky's are."""
        try:
            return out.result()
        except TaskLostError as error:
            raise TerminatedWorkerError(str(error)) from error
        except Exception as error:
            if out.task.is_refused:
                raise pickle.PicklingError(
                    f"Could not pickle the task to send it to the workers: {error}"
                ) from error
            raise

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in list(self._futures):
            future.abort()

    def stop_call(self) -> None:
        """The processes may end while a `with Parallel()` block idles, too."""
        if self._executor is not None:
            self._executor = None
            _warm.drop_after(self._idle_seconds)

    def terminate(self) -> None:
        self.stop_call()
        if self._files is not None:
            self._files.remove()
        self.reset_batch_stats()


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - _OPTIONS:
        raise TypeError(f"The zrt backend has no option {', '.join(map(repr, sorted(unknown)))}.")
    return options


def _files_for(options: dict[str, Any]) -> _ArrayFiles | None:
    """With joblib's defaults, arrays go through shared memory, where tasks may write to them."""
    size, mode = options.get("max_nbytes", _DEFAULT_MAX_NBYTES), options.get("mmap_mode", "r")
    folder = options.get("temp_folder") or os.environ.get("JOBLIB_TEMP_FOLDER")
    if size is None or mode is None or (size, mode, folder) == (_DEFAULT_MAX_NBYTES, "r", None):
        return None
    return _ArrayFiles(size, mode, folder)


def register() -> None:
    joblib.register_parallel_backend("zrt", Backend)
