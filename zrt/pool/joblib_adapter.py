"""A joblib backend: `joblib.parallel_config(backend="zrt")`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import joblib
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase, SequentialBackend

from zrt.framework.cpus import usable_cpus
from zrt.pool.executor import Executor, is_usable
from zrt.pool.tasks import TaskFuture

# One executor serves call after call, as joblib's own does, until another size or target is asked.
_shared: dict[tuple[int, str], Executor] = {}
_lock = threading.Lock()


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    supports_retrieve_callback = True
    default_n_jobs = -1

    def __init__(self, target: str = "", **options: Any) -> None:
        super().__init__(**options)
        self._target = target
        self._futures: set[TaskFuture[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        n_jobs = self.default_n_jobs if n_jobs is None else n_jobs
        return n_jobs if n_jobs > 0 else max(usable_cpus() + 1 + n_jobs, 1)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **_: Any) -> int:
        self.parallel = parallel
        key = self.effective_n_jobs(n_jobs), self._target
        if key[0] > 1:  # joblib runs one job by itself
            with _lock:
                if key not in _shared or not is_usable(_shared[key]):
                    _shared.clear()
                    _shared[key] = Executor(key[0], target=self._target)
                self._executor = _shared[key]
        return key[0]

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
        self.reset_batch_stats()

    def get_nested_backend(self) -> tuple[Any, None]:
        """Every core has a task already."""
        return SequentialBackend(nesting_level=(self.nesting_level or 0) + 1), None


def register() -> None:
    joblib.register_parallel_backend("zrt", Backend)
