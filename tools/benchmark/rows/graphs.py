"""The rows of sessions and their graphs."""

from collections.abc import Iterator
from functools import partial

from tools.benchmark import measures
from tools.benchmark.engines import CLUSTERS, GRAPH_ENGINES, PEER_CLUSTERS
from tools.benchmark.measures import peak_memory, step_time
from tools.benchmark.rows.row import GIB, KIB, MIB, ZRT, Row, size_key, size_name, zrt_only
from tools.benchmark.targets import at_most, faster, within
from tools.benchmark.work import workloads

SWEPT_SIZES = (KIB, 16 * KIB, 256 * KIB, 4 * MIB, 64 * MIB, GIB, 4 * GIB)
SWEPT_WORKERS = (1, 2, 4, 8, 16)

_ALL = GRAPH_ENGINES
_ALL_AND_FLOOR = (*_ALL, "floor")


def small_rows(shrink: int) -> Iterator[Row]:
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
        measure = partial(zrt_only, *work, module="function_work")
        yield Row(name, title, measure, (at_most(most),), ZRT, unit)
    yield Row(
        "scalar-run",
        "Scalar step through A and B, `run`",
        step_time(workloads.relay),
        (within(1.5, "floor"), faster(4, "tf-grpc"), faster(4, "ray")),
        _without(_ALL_AND_FLOOR, "ray-compiled"),
    )
    yield Row(
        "scalar-callable",
        "Scalar step through A and B, prepared",
        step_time(workloads.relay, 2, "prepared_relay"),
        (within(1.45, "floor"), faster(1.25, "ray-compiled")),
        ("zrt", "floor", "tf-grpc", "ray-compiled", "tf-local"),
    )
    yield Row(
        "scalar-submit",
        "Scalar step through A and B, `submit`",
        step_time(workloads.relay, 2, "submitted_relay"),
        (within(1.8, "floor"),),
        ("zrt", "floor"),
    )
    yield Row(
        "scalar-functions",
        "Scalar step through A and B, two `py_func`s",
        step_time(workloads.relay, 2, "function_relay"),
        (within(2, "floor"),),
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


def large_rows(shrink: int) -> Iterator[Row]:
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
            f"fill-{size_key(size)}",
            f"{size_name(size)} filled on A, reduced on B",
            step_time(workloads.fill_reduce, size // shrink, once=("pool",) * (size == GIB)),
            (target,),
            _ALL_AND_FLOOR if "floor" in target.peers else _ALL,
        )
    yield Row(
        "fill-new-sizes",
        "A new size in every step, 1 to 64 MiB, filled on A, reduced on B",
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
        "Copies of a 64 MiB array between two Python stages, by the trace",
        partial(zrt_only, "copies_between_stages", 64 * mib),
        (at_most(0),),
        ZRT,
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


def function_rows(shrink: int) -> Iterator[Row]:
    yield Row(
        "python-share",
        "Two pure-Python functions on two workers, of their time on one",
        partial(zrt_only, "two_workers_share", 3_000_000 // shrink),
        (at_most(1 / 1.7),),
        ZRT,
        "share",
    )


def scaling_rows(shrink: int) -> Iterator[Row]:
    for shape, what, small in [
        ("deep", "nodes in a chain", 10_000),
        ("wide", "nodes side by side", 10_000),
        ("conds", "conds in a row", 1000),
        ("variables", "variable updates in a row", 1000),
    ]:
        yield Row(
            f"{shape}-{10 * small}",
            f"Create, plan and run {10 * small:,} {what}",
            partial(zrt_only, "large_graph_time", shape, max(10 * small // shrink, 2)),
            (within(1.05, "baseline"),),
            ("zrt", "baseline"),
        )
        yield Row(
            f"{shape}-growth",
            f"{10 * small:,} {what}, against {small:,}",
            partial(zrt_only, "growth", shape, max(small // shrink, 2)),
            (at_most(12),),
            ZRT,
            "times",
        )
    yield Row(
        "extend",
        "Adding 10 nodes to 100,000 and running them, against adding them to 100",
        partial(zrt_only, "extension_growth", max(100_000 // shrink, 2), 100),
        (at_most(2),),
        ZRT,
        "times",
    )
    for shape in ("deep", "wide"):
        yield Row(
            f"{shape}-deadline",
            f"Worst delay of another session's deadline, beside 100,000 nodes ({shape})",
            partial(zrt_only, "deadline_lateness", shape, max(100_000 // shrink, 2)),
            (at_most(0.1),),
            ZRT,
        )
    yield Row(
        "loop-memory",
        "Memory growth in a loop of 100,000 iterations across A and B",
        partial(zrt_only, "loop_memory", 100_000 // shrink),
        (at_most(4 * MIB),),
        ZRT,
        "bytes",
        fresh=True,
    )


def size_rows(shrink: int) -> Iterator[Row]:
    for size in SWEPT_SIZES:
        engines = (*CLUSTERS, "numpy")
        yield Row(
            f"size-{size_key(size)}",
            f"{size_name(size)} from A to B",
            step_time(workloads.fill_reduce, size // shrink),
            engines=engines if size < GIB else _without(engines, "pool", "ray-compiled"),
        )


def worker_rows() -> Iterator[Row]:
    for count in SWEPT_WORKERS:
        yield Row(
            f"workers-{count}",
            f"A scalar through {count} of 16 workers",
            step_time(workloads.relay, count, "prepared_relay"),
            engines=CLUSTERS,
            workers=max(SWEPT_WORKERS),
        )


def _without(engines: tuple[str, ...], *left_out: str) -> tuple[str, ...]:
    return tuple(name for name in engines if name not in left_out)
