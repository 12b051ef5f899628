"""Running graphs through a session, on one device and on many."""

import collections
import itertools

import numpy as np
import pytest

import zrt
from tests.graph_defs import F32, const, device, graph_def, node, placeholder, traced, transfers
from zrt import errors
from zrt.framework.shapes import Shape


def product(where=""):
    return graph_def(
        const("row", [[1, 2]], device=where),
        const("column", [[2], [1]], device=where),
        node("product", "MatMul", "row", "column", device=where),
    )


@pytest.mark.slow
def test_a_session_can_be_created_run_and_closed_again_and_again(cluster):
    session = zrt.Session(cluster.target)
    for _ in range(25):
        session.create(product())
        assert session.run("product") is None
        value, nothing = session.run(["product:0", "column"])
        assert (value.tolist(), nothing) == ([[4]], None)
        session.close()


def test_callables_from_options_run_until_released(cluster):
    with zrt.Session(cluster.target, product()) as session:
        for _ in range(25):
            effect = session.make_callable(zrt.CallableOptions(target=["product"]))
            both = session.make_callable(zrt.CallableOptions(fetch=["product:0"], target=["row"]))
            assert effect() == []
            assert [value.tolist() for value in both()] == [[[4]]]
            effect.release()
            both.release()
        with pytest.raises(errors.FailedPreconditionError, match="released"):
            both()


def test_a_callable_cannot_leave_its_fetches_on_a_device(cluster):
    options = zrt.CallableOptions(fetch=["product:0"], fetch_devices={"product:0": device(0)})
    with (
        zrt.Session(cluster.target, product()) as session,
        pytest.raises(errors.UnimplementedError, match="fetch_devices"),
    ):
        session.make_callable(options)


def test_results_come_in_the_order_of_the_request(cluster):
    with zrt.Session(cluster.target, product()) as session:
        for names in itertools.permutations(["row:0", "column:0", "product:0"]):
            shapes = {"row:0": (1, 2), "column:0": (2, 1), "product:0": (1, 1)}
            assert [value.shape for value in session.run(names)] == [shapes[n] for n in names]


def test_device_filters_hide_the_other_devices(cluster):
    config = zrt.ConfigProto(device_filters=[device(0)])
    with zrt.Session(cluster.target, product(device(0)), config) as session:
        assert session.run("product:0") == 4
        assert [found.name for found in session.list_devices()] == [device(0)]
    with pytest.raises(errors.InvalidArgumentError, match="no device matches"):
        zrt.Session(cluster.target, product(device(1)), config)


def test_a_tensor_fetched_twice_gives_two_arrays(cluster):
    with zrt.Session(cluster.target, product()) as session:
        first, second = session.run(["product:0", "product:0"])
    first += 1
    assert (first, second) == (5, 4)


def test_power_iteration_through_a_fed_constant_finds_the_largest_eigenvalue(cluster):
    graph = graph_def(
        const("matrix", [[3, 2], [-1, 0]]),
        const("x", [[0], [0]]),
        node("y", "MatMul", "matrix", "x"),
        const("axis", 0, np.int32),
        node("squares", "Square", "y"),
        node("total", "Sum", "squares", "axis"),
        node("norm", "Sqrt", "total"),
        node("unit", "Div", "y", "norm"),
    )
    x = np.array([[0.6], [0.3]], np.float32)
    with zrt.Session(cluster.target, graph) as session:
        for _ in range(25):
            (y, unit), before = session.run(["y:0", "unit:0"], {"x:0": x}), x
            x = unit
    assert y[0, 0] / before[0, 0] == pytest.approx(2, abs=1e-5)


@pytest.mark.slow
def test_every_placement_of_a_long_product_agrees_and_shows_in_the_trace(cluster):
    size = 1 << 20
    row = np.zeros((1, size), np.float32)
    row[0, :3] = 1, 2, 3
    places = [device(task, cpu) for task in (0, 1) for cpu in (0, 1)]
    for at_row, at_column, at_product in itertools.product(places, repeat=3):
        graph = graph_def(
            const("row", row, device=at_row),
            node("column", "Transpose", "row", "swap", device=at_column),
            const("swap", [1, 0], np.int32),
            node("product", "MatMul", "row", "column", device=at_product),
        )
        with zrt.Session(cluster.target, graph) as session:
            value, stats = traced(session, "product:0")
        assert value == 14
        assert "product" in [s.node_name for s in stats[at_product]]


def fill_then_max(elements):
    return graph_def(
        const("shape", [elements], np.int64),
        const("one", 1),
        node("full", "Fill", "shape", "one", device="/task:0"),
        const("axis", 0, np.int32),
        node("most", "Max", "full", "axis", device="/task:1"),
    )


@pytest.mark.slow
def test_a_gibibyte_crosses_workers_without_a_copy(cluster):
    with zrt.Session(cluster.target, fill_then_max(1 << 28)) as session:
        value, stats = traced(session, "most:0")
    largest = max(transfers(stats), key=lambda transfer: transfer.bytes)
    assert (value, largest.bytes, largest.route) == (1, 1 << 30, "shared memory")
    assert largest.copies == (0 if zrt.transport.shm.memory.has_allocator() else 1)


@pytest.mark.slow
def test_three_gibibytes_cross_workers_and_are_fetched(cluster):
    with zrt.Session(cluster.target, fill_then_max(3 << 28)) as session:
        full, most = session.run(["full:0", "most:0"])
    assert (full.nbytes, full[0], full[-1], most) == (3 << 30, 1, 1, 1)


def test_strings_cross_every_pair_of_devices(cluster):
    words = np.array([[b"hello, world", b""], [b"\0\xff\0", "é".encode() * 100_000]], object)
    for source, sink in itertools.product([device(0), device(0, 1), device(1)], repeat=2):
        graph = graph_def(
            placeholder("words", object),
            node("sent", "Identity", "words", device=source),
            node("received", "Identity", "sent", device=sink),
        )
        with zrt.Session(cluster.target, graph) as session:
            assert session.run("received:0", {"words:0": words}).tolist() == words.tolist()


def test_one_source_reaches_two_other_workers_under_names_that_clash_with_transfers(cluster):
    graph = graph_def(
        placeholder("x"),
        node("a", "Neg", "x", device="/task:0"),
        node("a/recv", "Square", "a", device="/task:1"),
        node("a/send", "Identity", "a", device="/task:2"),
    )
    with zrt.Session(cluster.target, graph) as session:
        assert session.run(["a/recv:0", "a/send:0"], {"x:0": 3}) == [9, -3]


def test_a_ref_variable_outlives_its_sessions_until_a_reset(cluster):
    graph = graph_def(
        node("count", "VariableV2", dtype=F32, shape=Shape(())),
        const("one", 1),
        node("start", "Assign", "count", "one"),
        node("next", "Add", "count", "one"),
        node("advance", "Assign", "count", "next"),
    )
    with zrt.Session(cluster.target, graph) as session:
        session.run("start")
    for expected in range(2, 11):
        with zrt.Session(cluster.target, graph) as session:
            session.run("advance")
        with zrt.Session(cluster.target, graph) as session:
            assert session.run("count:0") == expected
    zrt.Session.reset(cluster.target)
    uninitialized = pytest.raises(errors.FailedPreconditionError, match="uninitialized")
    with zrt.Session(cluster.target, graph) as session, uninitialized:
        session.run("count:0")


def test_a_session_that_asks_for_compression_gives_the_same_result(cluster):
    config = zrt.ConfigProto()
    config.rpc_options.compression_algorithm = "deflate"
    config.rpc_options.compression_level = 3
    graph = graph_def(placeholder("x"), node("y", "Identity", "x", device="/task:1"))
    with zrt.Session(cluster.target, graph, config) as session:
        assert session.run("y:0", {"x:0": np.full(100_000, 409.5)}).sum() == 40_950_000


def test_devices_are_listed_with_their_type_and_memory_limit():
    with zrt.LocalCluster(1, device_count={"CPU": 2}, memory_limit=256 << 20) as cluster:
        found = zrt.Session(cluster.target).list_devices()
        assert found == [(device(0, cpu), "CPU", 256 << 20) for cpu in (0, 1)]
        with zrt.Session(
            cluster.target, product("/job:localhost/replica:0/task:0/cpu:1")
        ) as session:
            assert device(0, 1) in traced(session, "product:0")[1]


def test_fetches_keep_their_structure(cluster):
    Pair = collections.namedtuple("Pair", "left right")
    with zrt.Session(cluster.target, product()) as session:
        result = session.run({"pair": Pair("product:0", ["row", ()]), "op": "column"})
    assert result == {"pair": Pair(4, [None, ()]), "op": None}
    assert type(result["pair"]) is Pair


@pytest.mark.slow
def test_a_private_cluster_starts_the_jobs_and_tasks_that_the_graph_comes_to_name():
    with zrt.Graph().as_default() as graph, zrt.device("/job:ps"):
        x = zrt.placeholder(np.float32) + 1
    with zrt.Session(graph=graph) as session:
        assert len(session.list_devices()) == 1
        with graph.as_default(), zrt.device("/job:worker/task:1"):
            y = zrt.constant(2.0) * 3
        assert session.run(y) == 6
        tasks = [found.name.removesuffix("/device:CPU:0") for found in session.list_devices()]
    assert x.device.startswith("/job:ps")
    assert tasks == [
        "/job:ps/replica:0/task:0",
        *(f"/job:worker/replica:0/task:{i}" for i in (0, 1)),
    ]


def test_soft_placement_drops_the_device_type_but_never_the_task(cluster):
    soft = zrt.ConfigProto(allow_soft_placement=True)
    with pytest.raises(errors.InvalidArgumentError, match="allow_soft_placement"):
        zrt.Session(cluster.target, product("/task:1/gpu:0"))
    with zrt.Session(cluster.target, product("/task:1/gpu:0"), soft) as session:
        assert device(1) in traced(session, "product:0")[1]
    with pytest.raises(errors.InvalidArgumentError, match="task:7"):
        zrt.Session(cluster.target, product("/task:7"), soft)


def test_a_graph_def_can_be_refilled_for_an_extension(cluster):
    given = graph_def(const("a", 1))
    with zrt.Session(cluster.target, given) as session:
        given.CopyFrom(graph_def(node("b", "Neg", "a")))
        session.extend(given)
        assert session.run("b:0") == -1
