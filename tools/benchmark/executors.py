"""Pools of processes, each as its own users have it. One is imported only when it is started."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple


class Pool(NamedTuple):
    """`argument` makes of a future what the next task takes, and `large` does so of an array."""

    submit: Callable[..., Any]
    result: Callable[[Any], Any] = lambda future: future.result()
    gather: Callable[[Sequence[Any]], list[Any]] = lambda futures: [f.result() for f in futures]
    argument: Callable[[Any], Any] = lambda future: future
    large: Callable[[Any], Any] = lambda array: array
    dask_get: Any = None
    map: Any = None


def _zrt(workers: int, life: ExitStack) -> Pool:
    import zrt

    executor = life.enter_context(zrt.Executor(workers))
    return Pool(executor.submit, dask_get=executor.dask_get, map=executor.map)


def _standard(workers: int, life: ExitStack) -> Pool:
    executor = life.enter_context(ProcessPoolExecutor(workers))
    executor.submit(int).result()  # it forks on first use, which must precede the large arrays
    return Pool(executor.submit, argument=lambda future: future.result(), map=executor.map)


def _loky(workers: int, life: ExitStack) -> Pool:
    import loky

    executor = life.enter_context(loky.ProcessPoolExecutor(workers))
    return Pool(executor.submit, argument=lambda future: future.result(), map=executor.map)


def _ray(workers: int, life: ExitStack) -> Pool:
    import ray

    from tools.benchmark.engines.ray_actors import start_ray

    start_ray(workers, life)
    remote = functools.cache(ray.remote)
    return Pool(lambda function, *values: remote(function).remote(*values), ray.get, ray.get)


def _dask(workers: int, life: ExitStack) -> Pool:
    from tools.benchmark.engines.dask_cluster import start_client

    client = start_client(workers, life)
    return Pool(
        functools.partial(client.submit, pure=False),
        functools.partial(client.gather, direct=True),
        client.gather,
        large=functools.partial(client.scatter, direct=True, hash=False),
        dask_get=client.get,
    )


def _in_process(workers: int, life: ExitStack) -> Pool:
    return Pool(lambda function, *values: function(*values), lambda value: value, list)


START = {
    "zrt": _zrt,
    "pool": _standard,
    "loky": _loky,
    "ray-tasks": _ray,
    "dask": _dask,
    "numpy": _in_process,
}
