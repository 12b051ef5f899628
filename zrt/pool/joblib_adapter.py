"""A joblib backend: `joblib.parallel_config(backend="zrt")`."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import joblib
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase, SequentialBackend

from zrt.calls.api.future import TaskFuture
from zrt.framework.cpus import usable_cpus
from zrt.pool import remote
from zrt.pool.executor import Executor, is_usable

# One executor serves call after call, as joblib's own does, until its settings change.
_shared: dict[tuple[int, str, int | None], Executor] = {}
_lock = threading.Lock()


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True
    default_n_jobs = -1

    def __init__(self, target: str = "", **options: Any) -> None:
        super().__init__(**options)
        self._target = target
        self._futures: set[TaskFuture[Any]] = set()
        self._own = contextlib.ExitStack()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        n_jobs = self.default_n_jobs if n_jobs is None else n_jobs
        return n_jobs if n_jobs > 0 else max(usable_cpus() + 1 + n_jobs, 1)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **options: Any) -> int:
        self.parallel = parallel
        count, threads = self.effective_n_jobs(n_jobs), self.inner_max_num_threads
        if count == 1:  # joblib runs one job by itself
            return count
        options = self.backend_kwargs | options
        setup = threads, options.get("initializer"), options.get("initargs", ())
        start = functools.partial(
            Executor, count, None, remote.prepare_for_joblib, setup, target=self._target
        )
        if options.get("initializer") is not None:  # what it sets up is not for other calls
            self._executor = self._own.enter_context(start())
            return count
        key = count, self._target, threads
        with _lock:
            if key not in _shared or not is_usable(_shared[key]):
                _shared.clear()
                _shared[key] = start()
            self._executor = _shared[key]
        return count

    def submit(self, func: Callable[[], Any], callback: Any = None) -> TaskFuture[Any]:
        future = self._executor.submit(func)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: TaskFuture[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in list(self._futures):
            future.abort()

    def terminate(self) -> None:
        self._own.close()
        self.reset_batch_stats()

    def get_nested_backend(self) -> tuple[Any, None]:
        """Every core has a task already."""
        return SequentialBackend(nesting_level=(self.nesting_level or 0) + 1), None


def register() -> None:
    joblib.register_parallel_backend("zrt", Backend)
