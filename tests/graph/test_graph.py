import re
import sys
import threading

import numpy as np
import pytest

import zrt
from zrt.framework import errors
from zrt.graph.graph import default_graph
from zrt.graph.increments import increment_of, version_of

LARGE = 1 << 14  # elements of float64


def here():
    caller = sys._getframe(1)
    return f"{caller.f_code.co_filename}:{caller.f_lineno}"


def test_each_thread_has_its_own_default_graph_and_device(graph):
    made = []
    thread = threading.Thread(target=lambda: made.append(zrt.constant(1)))
    with zrt.device("/task:1"):
        thread.start()
        thread.join()
    assert made[0].graph is not graph and made[0].device == ""
    assert default_graph() is graph


def test_an_expression_joins_the_graph_of_its_tensors():
    with zrt.Graph().as_default() as graph:
        x = zrt.placeholder(np.float32)
    assert np.where(x > 0, 1, x).graph is graph
    with pytest.raises(errors.InvalidArgumentError, match="another graph"):
        x + zrt.constant(1.0)


def test_names_are_unique_and_find_the_same_objects(graph):
    first, second = zrt.placeholder(int, name="x"), zrt.placeholder(int, name="x")
    assert (first.name, second.name) == ("x:0", "x_1:0")
    assert graph.get_tensor_by_name("x_1:0") is second
    assert graph.get_operation_by_name("x") is first.op
    with pytest.raises(errors.NotFoundError, match="Did you mean 'x_1'"):
        graph.get_tensor_by_name("x_2:0")
    with pytest.raises(errors.InvalidArgumentError, match="Illegal op name"):
        zrt.constant(1, name="no spaces")


def test_device_blocks_merge(graph):
    with zrt.device("/job:a/task:1"), zrt.device("/task:2/cpu:0"):
        assert zrt.constant(1).device == "/job:a/task:2/device:CPU:0"
        with zrt.device(None):
            assert zrt.constant(1).device == ""


def test_constants_are_copied_when_made(session):
    source = np.zeros(LARGE)
    x = zrt.placeholder(float)
    early = [zrt.constant(source), x + source]
    source += 1
    results = session.run([*early, x + source], {x: 0})
    assert [result.max() for result in results] == [0, 0, 1]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((1,), np.int32(1)),
        ((2**40,), np.int64(2**40)),
        (([1, 0.5],), np.float32([1, 0.5])),
        ((np.float64(0.1),), np.float64(0.1)),
        ((0.1, np.float64), np.float64(0.1)),
        ((7, np.uint8, (2,)), np.uint8([7, 7])),
        ((["é", b"\0"],), np.array(["é".encode(), b"\0"], object)),
    ],
)
def test_constant_dtypes(session, arguments, expected):
    np.testing.assert_array_equal(session.run(zrt.constant(*arguments)), expected, strict=True)


def test_an_increment_holds_only_new_nodes_and_keeps_large_constants_apart(graph):
    x = zrt.placeholder(float)
    version, weights = version_of(graph), np.ones(LARGE)
    y, line = x * weights * weights, here()
    zrt.cond(True, lambda: y + np.zeros(LARGE), lambda: y)
    increment = increment_of(graph, version)
    assert increment.version == version_of(graph)
    assert [array[0] for array in increment.constants.values()] == [1, 0]
    assert increment.graph_def.ByteSize() < LARGE
    nodes = {node.name: node for node in increment.graph_def.node}
    assert "Placeholder" not in nodes
    assert nodes[y.op.name].attr["_origin"].s.decode() == line
    whole = graph.as_graph_def().SerializeToString()
    assert len(whole) > 2 * weights.nbytes and b"_origin" not in whole


def test_a_loaded_graph_can_be_built_upon(cluster, graph, tmp_path):
    x = zrt.placeholder(np.float32, (None, 2), name="x")
    y = zrt.cond(x.sum() > 0, lambda: x + np.ones((LARGE, 1), np.float32), lambda: -x)
    graph_def = graph.as_graph_def()
    graph_def.node.add(name="odd", op="NoSuchOp")
    (tmp_path / "model.pb").write_bytes(graph_def.SerializeToString())

    loaded = zrt.load_graph(tmp_path / "model.pb")
    assert loaded.as_graph_def() == graph_def
    x, y = loaded.get_tensor_by_name("x:0"), loaded.get_tensor_by_name(y.name)
    assert x.get_shape() == (None, 2)
    z = zrt.cond(y.max() > 5, lambda: y.max(), lambda: y.min())
    with zrt.Session(cluster.target, loaded) as session:
        assert session.run(z, {x: [[1, 7]]}) == 8


def test_a_long_chain_builds(graph):
    x = zrt.placeholder(float)
    for _ in range(5000):
        x = -x
    assert len(graph.as_graph_def().node) == 5001


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: np.unwrap(x), "unwrap.*py_func"),
        (lambda x: np.sum(x, where=True), "where.*py_func"),
        (lambda x: np.add.outer(x, x), "py_func"),
        (lambda x: np.add(x, 1, out=np.zeros(3)), "py_func"),
        (lambda x: np.asarray(x), "py_func"),
        (lambda x: x.__setitem__(0, 1), "np.where"),
        (lambda x: bool(x > 0), "zrt.cond"),
        (lambda x: float(x), "py_func"),
        (lambda x: list(x), r"x.shape\[0\]"),
    ],
)
def test_what_is_unsupported_says_so_and_cites_the_line(graph, mistake, message):
    with pytest.raises(errors.UnimplementedError, match=message) as caught:
        mistake(zrt.placeholder(float, (None, 3)))
    assert isinstance(caught.value, TypeError)
    assert f"{__file__}:{mistake.__code__.co_firstlineno}" in caught.value.message


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + np.ones(2), "(2, 3) and (2,) cannot be broadcast"),
        (lambda x: x @ x, "inner sizes differ: 3 and 2"),
        (lambda x: x.sum(2), "Axis 2 is out of bounds"),
        (lambda x: x.reshape(4, -1), "cannot be reshaped"),
        (lambda x: x[2], "Index 2 is out of bounds"),
        (lambda x: x[:, [0, -4]], "out of bounds"),
        (lambda x: x[0, 0, 0], "too many indices"),
        (lambda x: x[0.5], "integers or booleans"),
        (lambda x: x[np.ones(3, bool)], "does not match"),
        (lambda x: x.astype(np.uint8) + 300, "300 out of bounds for uint8"),
        (lambda x: x & x, "not supported for the input types"),
        (lambda x: zrt.constant(1.5, int), "float64 was given where int64"),
        (lambda x: zrt.constant([None]), "NoneType"),
        (lambda x: zrt.device("gpu"), "Malformed device"),
        (lambda x: np.moveaxis(zrt.placeholder(float), 0, 1), "set_shape"),
    ],
)
def test_mistakes_are_found_while_building_and_cite_the_line(graph, mistake, message):
    with pytest.raises(errors.InvalidArgumentError, match=re.escape(message)) as caught:
        mistake(zrt.placeholder(float, (2, 3)))
    assert f"{__file__}:{mistake.__code__.co_firstlineno}" in caught.value.message


@pytest.mark.parametrize(
    "mistake",
    [lambda x: x[3], lambda x: x[[-4]], lambda x: x[np.ones(2, bool)], lambda x: x @ x[1:]],
)
def test_an_error_in_a_run_cites_the_line(session, mistake):
    x = zrt.placeholder(float)
    with pytest.raises(errors.InvalidArgumentError) as caught:
        session.run(mistake(x), {x: np.ones(3)})
    assert f"{__file__}:{mistake.__code__.co_firstlineno}" in caught.value.message


def test_augmented_assignment_keeps_an_arrays_dtype(graph):
    x = zrt.placeholder(np.float32, (2,))
    x += np.ones(2)
    assert x.dtype == np.float32


def test_strings_compare_and_join(session):
    words = zrt.constant(["a", "bc"])
    assert session.run(np.where(words == "a", words + "!", words)).tolist() == [b"a!", b"bc"]


def test_a_feed_must_fit_the_shape_that_later_nodes_rely_on(session):
    doubled = zrt.placeholder(np.float64, (None, 3)) * 2
    per_column = doubled.sum() / doubled.shape[1]
    assert session.run(per_column, {doubled: np.ones((2, 3))}) == 2
    for key in (doubled, doubled.name):
        with pytest.raises(errors.InvalidArgumentError, match=r"\[\?, 3\].*has shape \[2, 4\]"):
            session.run(per_column, {key: np.ones((2, 4))})
    with pytest.raises(errors.InvalidArgumentError, match=r"has shape \[3\]"):
        session.make_callable(per_column, [doubled])(np.ones(3))
