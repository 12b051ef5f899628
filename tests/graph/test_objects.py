import numpy as np
import pytest

import zrt
from zrt.framework import dtypes, errors


def test_the_dtype_survives_a_graph_file(graph, tmp_path):
    zrt.raw_ops.Identity(input=zrt.placeholder(zrt.Object, name="x"), name="y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    (tmp_path / "graph.pbtxt").write_text(str(graph.as_graph_def()))
    for name in ("graph.pb", "graph.pbtxt"):
        assert zrt.load_graph(tmp_path / name).get_tensor_by_name("y:0").dtype == zrt.Object


@pytest.mark.parametrize("spelling", [object, "object", np.dtype("O")])
def test_plain_object_means_string(graph, spelling):
    assert zrt.placeholder(spelling).dtype == dtypes.STRING


def test_control_flow_and_queues_carry_objects(graph):
    x, y = zrt.placeholder(zrt.Object), zrt.placeholder(zrt.Object, ())
    queue = zrt.FIFOQueue(2, [zrt.Object, np.int32])
    assert queue.enqueue([x, 1]).type == "QueueEnqueueV2"
    results = [
        zrt.cond(zrt.placeholder(bool, ()), lambda: x, lambda: y),
        zrt.while_loop(lambda i, _: i < 3, lambda i, _: (i + 1, y), [0, x])[1],
        queue.dequeue()[0],
    ]
    assert [(tensor.dtype, tensor.get_shape()) for tensor in results] == [(zrt.Object, ())] * 3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: x + 1, "holds a Python object"),
        (lambda x: zrt.constant(1) * x, "holds a Python object"),
        (lambda x: x[0], "holds a Python object"),
        (lambda x: x.shape, "holds a Python object"),
        (lambda x: np.stack([zrt.constant(1), x]), "holds a Python object"),
        (lambda x: zrt.constant(1).astype(zrt.Object), "int32 was given where object is needed"),
        (lambda x: zrt.raw_ops.Pack(values=[x, x]), "cannot take a zrt.Object"),
        (lambda x: zrt.placeholder(zrt.Object, (3,)), "holds one Python value"),
        (lambda x: zrt.constant({"a": 1}, zrt.Object), "no constant can hold one"),
        (lambda x: zrt.Variable(x), "variable cannot hold"),
        (lambda x: zrt.cond(x, lambda: 1, lambda: 2), "object was given where bool is needed"),
        (lambda x: zrt.cond(True, lambda: x, lambda: 2), "differ in dtype: object and int64"),
        (lambda x: zrt.FIFOQueue(2, zrt.Object).enqueue({"a": 1}), "not this dict"),
        (lambda x: zrt.FIFOQueue(2, zrt.Object).enqueue_many([x]), "cannot be stacked"),
        (lambda x: zrt.FIFOQueue(2, zrt.Object, [()]).dequeue_many(2), "cannot be stacked"),
    ],
)
def test_what_cannot_work_on_an_object_says_so(graph, build, message):
    with pytest.raises(errors.OpError, match=message):
        build(zrt.placeholder(zrt.Object))
