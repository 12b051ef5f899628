"""The rows of executors and streams."""

import importlib.util
from collections.abc import Iterator
from functools import partial

from tools.benchmark.rows.row import GIB, KIB, MIB, ZRT, Row, size_key, size_name
from tools.benchmark.targets import at_most, faster, within
from tools.benchmark.work import (
    loader_work,
    nested_work,
    task_work,
    type_work,
    watching_work,
)


def task_rows(shrink: int) -> Iterator[Row]:
    pools, mib = ("zrt", "pool", "loky", "ray-tasks", "dask"), MIB // shrink
    yield Row(
        "task-start",
        "Start to a first task's result, with numpy on both sides",
        task_work.start_time,
        (faster(1.5, "loky"),),
        pools,
        fresh=True,
    )
    for library, limit in ("numpy", 1.7), ("torch", 1.15):
        if importlib.util.find_spec(library):
            yield Row(
                f"task-launch-{library}",
                f"Launch, one task and exit, with {library} imported and used",
                partial(task_work.whole_run_time, library),
                (within(limit, "pool"),),
                ZRT,
                fresh=True,
                partners=("pool",),
            )
    yield Row(
        "task-global-list",
        "`submit` of a function that reads a million paths, against `copy == paths`",
        partial(task_work.global_list_ratio, 1_000_000 // shrink),
        (at_most(2),),
        ZRT,
        "times",
        fresh=True,
    )
    yield Row(
        "task-global-array",
        "Memory for a 400 MB global array that three processes read, against its size",
        partial(task_work.global_array_copies, 400_000_000 // shrink),
        (at_most(1.1),),
        ("zrt", "pool"),
        "times",
        fresh=True,
    )
    count, others = max(5000 // shrink, 2), ("zrt", "loky", "ray-tasks", "dask")
    for name, title, measure, target, engines in [
        (
            "empty",
            "One empty task, there and back",
            task_work.lone_time,
            faster(1.25, "pool"),
            others,
        ),
        (
            "cpu",
            "One empty task: CPU time of all processes",
            task_work.lone_cpu,
            within(1, "pool"),
            ZRT,
        ),
        (
            "stream",
            "5,000 empty tasks by `submit`, each",
            partial(task_work.stream_time, count),
            faster(4, "pool"),
            others,
        ),
        (
            "map",
            "5,000 empty tasks by `map`, each",
            partial(task_work.map_time, count),
            faster(15, "pool"),
            ("zrt", "loky"),
        ),
    ]:
        yield Row(f"task-{name}", title, measure, (target,), engines, partners=("pool",))
    yield Row(
        "task-dask-memory",
        "A Dask array job of 2 GiB with a transpose: peak memory",
        partial(task_work.transposed_memory, 2048 * mib),
        (within(1, "dask"),),
        ("zrt", "dask"),
        "bytes",
    )
    yield Row(
        "task-dask",
        "A Dask array job of 2 GiB with a transpose",
        task_work.step_time(task_work.transposed, 2048 * mib),
        (faster(2, "dask"),),
        ("zrt", "dask"),
    )
    yield Row(
        "task-doubled",
        "A task with 64 MiB in, doubled, out",
        task_work.step_time(task_work.doubled, 64 * mib),
        (faster(15, "pool"), faster(2, "ray-tasks")),
        (*pools, "numpy"),
    )
    yield Row(
        "task-frame",
        "A 128 MiB DataFrame, made by one task and summed by the next",
        task_work.step_time(task_work.frame_summed, 128 * mib),
        (within(1.1, "numpy"),),
        (*pools, "numpy"),
    )
    for method, count, times in [("map", 100_000, 1), ("imap", 20_000, 3)]:
        yield Row(
            f"pool-{method}",
            f"`Pool.{method}` of {count:,} tiny items",
            partial(task_work.pool_time, method, max(count // shrink, 2)),
            (faster(times, "pool"),),
            ("zrt", "pool"),
            fresh=True,
        )


def watching_rows(shrink: int) -> Iterator[Row]:
    count = max(5000 // shrink, 2)
    for name, title, measure, most, package in [
        ("unwatched", "when nobody watches, against keeping no status", "unwatched", 1.02, None),
        (
            "dashboard",
            "with the dashboard's page open, against without",
            "watched",
            1.1,
            "playwright",
        ),
    ]:
        yield Row(
            f"status-{name}",
            f"A stream of empty tasks {title}",
            partial(getattr(watching_work, measure), count),
            (at_most(most),),
            ZRT,
            "times",
            fresh=True,
            package=package,
        )
    yield Row(
        "status-idle",
        "CPU of an idle executor, of one core",
        watching_work.idle_cpu,
        (at_most(0.001),),
        ZRT,
        "share",
        fresh=True,
    )


def nested_rows(shrink: int) -> Iterator[Row]:
    both, n = ("zrt", "ray-tasks"), max(16 - shrink.bit_length(), 3)
    yield Row(
        "generator-small",
        "A generator of 2,000 small items, each",
        partial(nested_work.generator_time, max(2000 // shrink, 2), None),
        (faster(5, "ray-tasks"),),
        both,
        fresh=True,
    )
    yield Row(
        "generator-arrays",
        "A generator of 16 MiB arrays, each",
        partial(nested_work.generator_time, 32, 16 * MIB // shrink),
        (within(1.2, "numpy"),),
        (*both, "numpy"),
    )
    yield Row(
        "shared-actor",
        "Calls to one actor from two tasks, each",
        partial(nested_work.shared_actor_time, max(1000 // shrink, 2)),
        (faster(3, "ray-tasks"),),
        both,
    )
    yield Row(
        "fib-processes",
        "`fib(15)` as 1,973 nested tasks: processes",
        partial(nested_work.fib_processes, n),
        (at_most(8),),
        ZRT,
        "count",
        fresh=True,
    )
    yield Row(
        "fib",
        "`fib(15)` as 1,973 nested tasks",
        partial(nested_work.fib_time, n),
        (faster(5, "ray-tasks"),),
        both,
    )
    limit = max(GIB // shrink, 16 * MIB)
    for what, title, target, unit in [
        ("memory", ": peak memory", at_most(1.25 * limit), "bytes"),
        ("time", "", faster(1, "dask"), "seconds"),
    ]:
        yield Row(
            f"spill-{what}",
            f"A Dask transpose of 4 GiB that is held whole, under a limit of 1 GiB{title}",
            partial(nested_work.spilled_transpose, what, 4 * GIB // shrink, limit),
            (target,),
            ("zrt", "dask"),
            unit,
            fresh=True,
        )
    for size, count in [(MIB, 200), (16 * KIB, 2000)]:
        yield Row(
            f"spill-growth-{size_key(size)}",
            f"{10 * count:,} spilled values of {size_name(size)}, against {count:,}",
            partial(nested_work.spill_growth, max(count // shrink, 2), size),
            (at_most(12),),
            ZRT,
            "times",
        )


def type_rows(shrink: int) -> Iterator[Row]:
    tables = "torch", "polars", "pyarrow"
    for key, way, measure, limit in [
        ("result", "from a task to the client", type_work.to_client, 1.3),
        ("input", "from a future to a task", type_work.to_task, 2),
    ]:
        for library, title in type_work.TITLES.items():
            targets = [within(limit, "floor")] * (library in tables)
            targets += [faster(3, "pool")] * (library == "PIL" and key == "result")
            yield Row(
                f"{key}-{library.lower()}",
                f"A 64 MiB {title}, {way}",
                partial(measure, library, 64 * MIB // shrink),
                tuple(targets),
                ("zrt", "pool") if library == "numpy" else ("zrt", "floor", "pool"),
                fresh=True,  # a fork is not safe once some of these libraries have run
                package=library,
            )
    yield Row(
        "put-paths",
        "A task that is given a `put` list of a million paths",
        partial(type_work.put_paths, 1_000_000 // shrink),
        (at_most(0.00339),),
        ZRT,
        fresh=True,
    )


def loader_rows(shrink: int) -> Iterator[Row]:
    ours, others = ("zrt", "zrt-stream", "torch"), ("ray-data", "grain")
    for name, title, kind, count, times in [
        ("jpegs", "1,024 JPEGs to float32 images, in batches of 64", loader_work.Jpegs, 1024, 1.6),
        ("tensors", "512 tensors of 4 MiB, in batches of 8", loader_work.Tensors, 512, 5),
        ("rows", "100,000 rows of 32 floats, in batches of 128", loader_work.Rows, 100_000, 1.7),
    ]:
        targets = faster(times, "torch"), *[faster(1, *others)] * (name == "jpegs")
        measure = partial(loader_work.pass_time, kind, max(count // shrink, 2))
        yield Row(f"load-{name}", title, measure, targets, ours + others, package="torch")
    yield Row(
        "load-first",
        "Time to the first batch of the JPEGs",
        partial(loader_work.first_batch_time, loader_work.Jpegs, max(1024 // shrink, 2)),
        (within(1.3, "torch"),),
        ours + others,
        package="torch",
    )
    yield Row(
        "load-memory",
        "Peak memory of a pass over a million paths (PSS)",
        partial(loader_work.peak_memory, max(1_000_000 // shrink, 2)),
        (within(1, "torch"),),
        ours,
        "bytes",
        package="torch",
    )
