"""Every row: its work, its engines and its targets. Rows run in this order."""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tools.benchmark import measures, models, photos
from tools.benchmark.engines import CLUSTERS, GRAPH_ENGINES, PEER_CLUSTERS, TENSORFLOWS
from tools.benchmark.measures import Bench, Measure, peak_memory, step_time
from tools.benchmark.targets import Target, at_most, faster, within
from tools.benchmark.work import (
    loader_work,
    nested_work,
    scoring_work,
    task_work,
    type_work,
    watching_work,
    workloads,
)

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SWEPT_SIZES = (KIB, 16 * KIB, 256 * KIB, 4 * MIB, 64 * MIB, GIB, 4 * GIB)
SWEPT_WORKERS = (1, 2, 4, 8, 16)
GROUPS = ("targets", "tasks", "types", "loaders", "scaling", "sizes", "workers", "gpu")
MEAN_MODEL_TARGET = faster(1.4, *TENSORFLOWS)

_ALL = GRAPH_ENGINES
_ALL_AND_FLOOR = (*_ALL, "floor")
_ZRT = ("zrt",)


class Row(NamedTuple):
    """`fresh` asks for a cluster with no memory left by earlier rows. `swept` is a chart's x."""

    name: str
    title: str
    measure: Measure
    targets: tuple[Target, ...] = ()
    engines: tuple[str, ...] = _ALL
    unit: str = "seconds"
    workers: int = 2
    fresh: bool = False
    model: str | None = None
    group: str = "targets"
    swept: int = 0
    averaged: bool = False  # it counts towards MEAN_MODEL_TARGET
    package: str | None = None  # one that it needs beside the engine's


def all_rows(shrink: int = 1) -> dict[str, Row]:
    """`shrink` divides every size and count."""
    rows = [
        *_small_rows(shrink),
        *_large_rows(shrink),
        *_function_rows(shrink),
        *_model_rows(),
        _photo_row(),
        *_scoring_rows(shrink),
        *(row._replace(group="tasks") for row in _task_rows(shrink)),
        *(row._replace(group="tasks") for row in _nested_rows(shrink)),
        *(row._replace(group="tasks") for row in _watching_rows(shrink)),
        *(row._replace(group="types") for row in _type_rows(shrink)),
        *(row._replace(group="loaders", fresh=True) for row in _loader_rows(shrink)),
        *(row._replace(group="scaling") for row in _scaling_rows(shrink)),
        *_sweep_rows(shrink),
        *(row._replace(group="gpu", workers=1, fresh=True) for row in _gpu_rows(shrink)),
    ]
    return {row.name: row for row in rows}


def size_name(size: int) -> str:
    unit, name = max(pair for pair in [(KIB, "KiB"), (MIB, "MiB"), (GIB, "GiB")] if pair[0] <= size)
    return f"{size // unit} {name}"


def _size_key(size: int) -> str:
    return size_name(size).replace(" ", "").lower()


def _small_rows(shrink: int) -> Iterator[Row]:
    yield Row(
        "start",
        "Start to first result, two workers",
        measures.start_time,
        (within(3, "floor"), faster(2, "dask")),
        (*_without(CLUSTERS, "ray-compiled"), "floor"),
    )
    yield Row(
        "idle-memory",
        "Memory of an idle cluster and its client (PSS)",
        measures.idle_memory,
        (within(1, "dask"),),
        CLUSTERS,
        "bytes",
    )
    yield Row(
        "idle-cpu",
        "CPU of an idle cluster, of one core",
        measures.idle_cpu,
        (at_most(0.001),),
        CLUSTERS,
        "share",
    )
    for name, title, work, most, unit in [
        (
            "frame-copies",
            "Copies of a 128 MiB DataFrame between two stages, by the trace",
            ("frame_copies", max(128 * MIB // shrink, 4 * MIB)),
            0,
            "count",
        ),
        (
            "replicas-share",
            "A pure-Python stage with two replicas, of its time with one",
            ("replicas_share", 500_000 // shrink),
            0.55,
            "share",
        ),
        (
            "function-session",
            "Open, run and close a session with one function, against one with none",
            ("session_cost",),
            4,
            "times",
        ),
    ]:
        measure = partial(_zrt_only, *work, module="function_work")
        yield Row(name, title, measure, (at_most(most),), _ZRT, unit)
    yield Row(
        "scalar-run",
        "Scalar step through A and B, `run`",
        step_time(workloads.relay),
        (within(1.4, "floor"), faster(4, "tf-grpc"), faster(4, "ray")),
        _without(_ALL_AND_FLOOR, "ray-compiled"),
    )
    yield Row(
        "scalar-callable",
        "Scalar step through A and B, prepared",
        step_time(workloads.relay, 2, "prepared_relay"),
        (within(1.3, "floor"), faster(1.25, "ray-compiled")),
        ("zrt", "floor", "tf-grpc", "ray-compiled", "tf-local"),
    )
    yield Row(
        "scalar-submit",
        "Scalar step through A and B, `submit`",
        step_time(workloads.relay, 2, "submitted_relay"),
        (within(1.7, "floor"),),
        ("zrt", "floor"),
    )
    yield Row(
        "scalar-functions",
        "Scalar step through A and B, two `py_func`s",
        step_time(workloads.relay, 2, "function_relay"),
        (within(1.8, "floor"),),
        ("zrt", "floor"),
    )
    yield Row(
        "scalar-chain",
        "1,000 chained scalar ops",
        step_time(workloads.scalar_chain, max(1000 // shrink, 2)),
        (faster(2, "tf-grpc"),),
    )
    yield Row(
        "scalar-loop",
        "Scalar loop of 10,000 iterations",
        step_time(workloads.scalar_loop, 10_000 // shrink),
        (within(2, "floor"), faster(5, "tf-grpc")),
        _ALL_AND_FLOOR,
    )


def _large_rows(shrink: int) -> Iterator[Row]:
    mib, gib = MIB // shrink, GIB // shrink
    yield Row(
        "fill-1gib-memory",
        "1 GiB filled on A, reduced on B: peak memory",
        peak_memory(workloads.fill_reduce, gib),
        (at_most(1.2 * gib),),
        _without(_ALL, "pool", "ray-compiled"),
        "bytes",
    )
    for size, target in [
        (GIB, within(1.05, "floor")),
        (64 * MIB, within(1.15, "floor")),
        (MIB, faster(2, "ray-compiled")),
        (256 * KIB, faster(2, "ray-compiled")),
    ]:
        yield Row(
            f"fill-{_size_key(size)}",
            f"{size_name(size)} filled on A, reduced on B",
            step_time(workloads.fill_reduce, size // shrink, once=("pool",) * (size == GIB)),
            (target,),
            _ALL_AND_FLOOR if "floor" in target.peers else _ALL,
        )
    yield Row(
        "fill-new-sizes",
        "The same with a new size every step, 1 to 64 MiB",
        step_time(workloads.fill_reduce_new_sizes, mib, 64 * mib),
        (faster(3, *PEER_CLUSTERS),),
    )
    yield Row(
        "feed",
        "Feed 256 MiB and reduce it",
        step_time(workloads.feed_reduce, 256 * mib, once=("pool",)),
        (within(1.3, "numpy"),),
    )
    yield Row(
        "fetch",
        "Fill 256 MiB and fetch it",
        step_time(workloads.fill_fetch, 256 * mib, once=("pool",)),
        (within(1.3, "numpy"),),
    )
    yield Row(
        "parameter-server",
        "Parameter-server step, 100 MB variable",
        step_time(workloads.parameter_server, 100_000_000 // shrink, once=("pool",)),
        (faster(5, "tf-grpc"),),
    )
    yield Row(
        "pipeline",
        "Two Python stages, per 64 MiB array",
        step_time(workloads.pipeline, 64 * mib, once=("pool",)),
        (faster(10, "pool"), faster(2, "ray")),
        _without(_ALL, "tf-grpc", "tf-local"),
    )
    yield Row(
        "pipeline-copies",
        "Copies between those stages, by the trace",
        partial(_zrt_only, "copies_between_stages", 64 * mib),
        (at_most(0),),
        _ZRT,
        "count",
    )
    yield Row(
        "elementwise-memory",
        "8 elementwise ops on 256 MiB: peak memory",
        peak_memory(workloads.elementwise, 256 * mib),
        (at_most(1.2 * 256 * mib),),
        ("zrt", "tf-local", "numpy"),
        "bytes",
        fresh=True,
    )
    yield Row(
        "elementwise",
        "8 elementwise ops on 256 MiB",
        step_time(workloads.elementwise, 256 * mib, once=("pool",)),
        (faster(2, "numpy"),),
    )


def _function_rows(shrink: int) -> Iterator[Row]:
    yield Row(
        "python-share",
        "Two pure-Python functions on two workers, of their time on one",
        partial(_zrt_only, "two_workers_share", 3_000_000 // shrink),
        (at_most(1 / 1.7),),
        _ZRT,
        "share",
    )


def _model_rows() -> Iterator[Row]:
    for name, model in models.MODELS.items():
        direct = ("onnxruntime",) * model.frozen
        for batch in model.batches:
            yield Row(
                f"{name}-{batch}",
                f"{model.title}, batch {batch}",
                partial(_model_time, name, batch),
                (faster(1, *TENSORFLOWS), *(within(1.1, engine) for engine in direct)),
                ("zrt", *TENSORFLOWS, *direct),
                workers=1,
                model=name,
                averaged=model.frozen,
            )
    yield Row(
        "new-shape",
        "A small transformer's first call with a new length, against a known length's",
        partial(_zrt_only, "new_shape_cost", module="region_work"),
        (at_most(2),),
        _ZRT,
        "times",
        workers=1,
        model=models.SMALL_TRANSFORMER,
    )
    for key, what, measure, target, unit in [
        ("start", "time", measures.model_start_time, faster(3, "tf-local"), "seconds"),
        ("memory", "peak PSS", measures.model_start_memory, within(1, "tf-local"), "bytes"),
    ]:
        yield Row(
            f"resnet50-{key}",
            f"Launch to the first ResNet50 result: {what}",
            partial(_model_start, measure, "resnet50"),
            (target,),
            ("zrt", "tf-local"),
            unit,
            workers=1,
            model="resnet50",
        )


def _photo_row() -> Row:
    return Row(
        "photos",
        f"Read, decode, resize and batch {photos.BATCH} JPEGs with tf.data",
        _photo_time,
        (within(1.25, "tf-local"),),
        ("zrt", "tf-local"),
        workers=1,
        model=photos.NAME,
    )


def _task_rows(shrink: int) -> Iterator[Row]:
    peers = ("pool", "loky", "ray-tasks", "dask")
    pools, mib = ("zrt", *peers), MIB // shrink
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
                ("zrt", "pool"),
                fresh=True,
            )
    yield Row(
        "task-global-list",
        "`submit` of a function that reads a million paths, against `copy == paths`",
        partial(task_work.global_list_ratio, 1_000_000 // shrink),
        (at_most(2),),
        _ZRT,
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
    yield Row(
        "task-empty",
        "One empty task, there and back",
        task_work.step_time(task_work.one_task),
        (faster(1.5, *peers),),
        pools,
    )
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
    yield Row(
        "task-stream",
        "A stream of 5,000 empty tasks through `submit`, each",
        partial(task_work.stream_time, max(5000 // shrink, 2)),
        (faster(3, *peers),),
        pools,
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


def _watching_rows(shrink: int) -> Iterator[Row]:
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
            _ZRT,
            "times",
            fresh=True,
            package=package,
        )
    yield Row(
        "status-idle",
        "CPU of an idle executor, of one core",
        watching_work.idle_cpu,
        (at_most(0.001),),
        _ZRT,
        "share",
        fresh=True,
    )


def _nested_rows(shrink: int) -> Iterator[Row]:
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
        _ZRT,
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
            f"spill-growth-{_size_key(size)}",
            f"{10 * count:,} spilled values of {size_name(size)}, against {count:,}",
            partial(nested_work.spill_growth, max(count // shrink, 2), size),
            (at_most(12),),
            _ZRT,
            "times",
        )


def _type_rows(shrink: int) -> Iterator[Row]:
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
        _ZRT,
        fresh=True,
    )


def _loader_rows(shrink: int) -> Iterator[Row]:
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


def _scoring_rows(shrink: int) -> Iterator[Row]:
    rows = max(300_000 // shrink, 2)
    yield Row(
        "score-csv",
        "`zrt run` on a CSV file of 300,000 rows, from launch",
        partial(scoring_work.launch_time, rows),
        (faster(2, "tf-local"), within(1.5, "floor")),
        ("zrt", "floor", "tf-local"),
        package="pyarrow",
    )
    for what, title, most in [("memory", "Peak memory", 1.2), ("time", "Time", 11)]:
        yield Row(
            f"score-{what}",
            f"{title} of `zrt run` on 3,000,000 rows, against 300,000",
            partial(scoring_work.growth, what, rows),
            (at_most(most),),
            _ZRT,
            "times",
            package="pyarrow",
        )


def _scaling_rows(shrink: int) -> Iterator[Row]:
    for shape, what, small in [
        ("deep", "nodes in a chain", 10_000),
        ("wide", "nodes side by side", 10_000),
        ("conds", "conds in a row", 1000),
        ("variables", "variable updates in a row", 1000),
    ]:
        yield Row(
            f"{shape}-{10 * small}",
            f"Create, plan and run {10 * small:,} {what}",
            partial(_zrt_only, "large_graph_time", shape, max(10 * small // shrink, 2)),
            () if shape == "variables" else (faster(4, "baseline"),),
            _ZRT if shape == "variables" else ("zrt", "baseline"),
        )
        yield Row(
            f"{shape}-growth",
            f"{10 * small:,} {what}, against {small:,}",
            partial(_zrt_only, "growth", shape, max(small // shrink, 2)),
            (at_most(12),),
            _ZRT,
            "times",
        )
    yield Row(
        "extend",
        "Adding 10 nodes to 100,000 and running them, against adding them to 100",
        partial(_zrt_only, "extension_growth", max(100_000 // shrink, 2), 100),
        (at_most(2),),
        _ZRT,
        "times",
    )
    for shape in ("deep", "wide"):
        yield Row(
            f"{shape}-deadline",
            f"Worst delay of another session's deadline, beside 100,000 nodes ({shape})",
            partial(_zrt_only, "deadline_lateness", shape, max(100_000 // shrink, 2)),
            (at_most(0.1),),
            _ZRT,
        )
    yield Row(
        "loop-memory",
        "Memory growth in a loop of 100,000 iterations across A and B",
        partial(_zrt_only, "loop_memory", 100_000 // shrink),
        (at_most(4 * MIB),),
        _ZRT,
        "bytes",
        fresh=True,
    )


def _sweep_rows(shrink: int) -> Iterator[Row]:
    for size in SWEPT_SIZES:
        engines = (*CLUSTERS, "numpy")
        yield Row(
            f"size-{_size_key(size)}",
            size_name(size),
            step_time(workloads.fill_reduce, size // shrink),
            engines=engines if size < GIB else _without(engines, "pool", "ray-compiled"),
            group="sizes",
            swept=size,
        )
    for count in SWEPT_WORKERS:
        yield Row(
            f"workers-{count}",
            str(count),
            step_time(workloads.relay, count, "prepared_relay"),
            engines=CLUSTERS,
            workers=max(SWEPT_WORKERS),
            group="workers",
            swept=count,
        )


def _gpu_rows(shrink: int) -> Iterator[Row]:
    yield Row(
        "gpu-products",
        "A chain of eight 8192² float32 products on a GPU, against plain PyTorch",
        partial(_zrt_only, "gpu_products_cost", max(8192 // shrink, 8), module="region_work"),
        (at_most(1.1),),
        _ZRT,
        "times",
    )
    for name, batch in [("resnet50", 1), ("resnet50", 16), ("transformer", 8), ("lstm", 16)]:
        yield Row(
            f"gpu-{name}-{batch}",
            f"{models.MODELS[name].title}, batch {batch}, on a GPU",
            partial(_zrt_only, "gpu_model_time", name, batch, module="region_work"),
            engines=_ZRT,
            model=name,
        )


def _model_arguments(name: str, batch: int, cache: Path) -> tuple[Path, Path, float]:
    files = models.graph_file(cache, name), models.samples_file(cache, name, batch)
    return *files, models.MODELS[name].tolerance


def _model_time(name: str, batch: int, bench: Bench) -> measures.Figures:
    return step_time(workloads.model, *_model_arguments(name, batch, bench.cache))(bench)


def _model_start(measure: Callable[..., float], name: str, bench: Bench) -> float:
    return measure(bench, *_model_arguments(name, 1, bench.cache))


def _photo_time(bench: Bench) -> measures.Figures:
    return step_time(workloads.photo_batches, models.graph_file(bench.cache, photos.NAME))(bench)


def _zrt_only(function: str, *arguments: Any, module: str = "zrt_only") -> Any:
    """Imported late, so that zrt adds nothing to a peer's memory."""
    return getattr(importlib.import_module(f"tools.benchmark.work.{module}"), function)(*arguments)


def _without(engines: tuple[str, ...], *left_out: str) -> tuple[str, ...]:
    return tuple(name for name in engines if name not in left_out)
