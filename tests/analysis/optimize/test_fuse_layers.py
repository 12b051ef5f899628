import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.nn.support import noise
from zrt.analysis.optimize.fuse_layers import fuse_layers
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Body, Node, Output, argument, topological_order
from zrt.kernels import OPS
from zrt.kernels.invoke import invoke


class Sketch:
    """A graph in the making, and the values to feed it."""

    def __init__(self):
        self.nodes, self.feeds = {}, {}

    def op(self, op, *inputs, name=None, device="", controls=(), **attrs):
        name = name or f"{op}_{len(self.nodes)}"
        attrs = OPS[op].complete(attrs, [self.nodes[i.node].types[i.port] for i in inputs])
        types = OPS[op].output_types(attrs)
        self.nodes[name] = Node(name, op, inputs, controls, attrs, types, device)
        return Output(name)

    def constant(self, value):
        return self.op("Const", value=value, dtype=value.dtype)

    def fed(self, value):
        name = f"fed_{len(self.nodes)}"
        self.nodes[name], self.feeds[name] = argument(name, value.dtype), value
        return Output(name)

    def conv(self, images=None, filters=None, op="Conv2D", padding="SAME", **attrs):
        images = images or self.fed(noise(2, 4, 4, 4))
        filters = filters or self.constant(noise(3, 3, 4, 4))
        return self.op(op, images, filters, strides=(1, 1, 1, 1), padding=padding, **attrs)

    def evaluate(self, body):
        values = {name: [value] for name, value in self.feeds.items()}
        for node in topological_order(body.nodes):
            if node.op != "_Arg":
                values[node.name] = invoke(node, [values[i.node][i.port] for i in node.inputs])
        return [values[result.node][result.port] for result in body.results]

    def fuse(self, *results, targets=()):
        return fuse_layers(Body(self.nodes, tuple(self.feeds), results, targets))

    def fused_ops(self, *results, targets=(), tolerance=1e-9):
        """The ops that are left, having checked that the results are as before."""
        fused = pickle.loads(pickle.dumps(self.fuse(*results, targets=targets)))
        expected = self.evaluate(Body(self.nodes, results=results))
        for actual, wanted in zip(self.evaluate(fused), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, tolerance, tolerance, strict=True)
        return sorted(node.op for node in fused.nodes.values() if node.op not in ("Const", "_Arg"))


@pytest.fixture
def sketch():
    return Sketch()


SHAPES = [(), (4,), (1, 1, 1, 4), (4, 1, 1), (4, 1), (2, 4, 4, 4), (1, 4, 4, 4), (1, 1, 1, 1, 4)]
KINDS = ["AddV2", "Mul", "Sub", "BiasAdd", "FusedBatchNormV3", "Relu", "Relu6"]
FORMATS = st.sampled_from(["NHWC", "NCHW"])
STEPS = st.tuples(
    st.sampled_from(KINDS), st.sampled_from(SHAPES), st.booleans(), st.booleans(), FORMATS
)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(STEPS, max_size=5), st.booleans(), st.booleans(), FORMATS)
def test_any_chain_keeps_its_result(steps, depthwise, fed_filter, data_format):
    sketch = Sketch()
    filters = (sketch.fed if fed_filter else sketch.constant)(noise(2, 2, 4, 1 if depthwise else 4))
    op = "DepthwiseConv2dNative" if depthwise else "Conv2D"
    y = sketch.conv(filters=filters, op=op, data_format=data_format)
    for seed, (op, shape, fed, swapped, own_format) in enumerate(steps):
        make = sketch.fed if fed else sketch.constant
        if op.startswith("Relu"):
            y = sketch.op(op, y)
        elif op in ("AddV2", "Mul", "Sub"):
            y = sketch.op(op, *(y, make(noise(*shape, seed=seed) * 3))[:: -1 if swapped else 1])
            if len(shape) > 4:
                break
        else:
            vectors = abs(noise(1 if op == "BiasAdd" else 4, 4, seed=seed))
            y = sketch.op(op, y, *map(make, vectors), data_format=own_format, is_training=False)
    sketch.fused_ops(y)


def test_a_residual_block_becomes_one_node_with_one_bias(sketch):
    x = sketch.fed(noise(2, 4, 4, 4))
    padded = sketch.op("Pad", x, sketch.constant(np.array([[0, 0], [2, 0], [1, 1], [0, 0]])))
    y = sketch.op("BiasAdd", sketch.conv(padded, padding="VALID"), sketch.constant(noise(4)))
    y = sketch.op("Mul", y, sketch.constant(noise(1, 1, 1, 4)))
    y = sketch.op("AddV2", y, sketch.constant(noise(1, 4)))
    y = sketch.op("Relu", sketch.op("AddV2", x, y))
    assert sketch.fused_ops(y) == ["_Layer"]
    assert len(sketch.fuse(y).nodes) == 4  # the input, a filter, a bias and the layer


def test_two_convolutions_do_not_both_take_their_sum(sketch):
    assert sketch.fused_ops(sketch.op("AddV2", sketch.conv(), sketch.conv())) == [
        "Conv2D",
        "_Layer",
    ]


def test_a_shared_filter_is_not_copied(sketch):
    filters, scale = sketch.constant(noise(3, 3, 4, 4)), sketch.constant(noise(4))
    results = [sketch.op("Mul", sketch.conv(filters=filters), scale) for _ in range(2)]
    assert sketch.fused_ops(*results) == ["_Layer", "_Layer"]
    assert sum(node.op == "Const" for node in sketch.fuse(*results).nodes.values()) == 2


@pytest.mark.parametrize("use", ["result", "target", "input", "control"])
def test_a_value_that_is_needed_elsewhere_stays(sketch, use):
    product = sketch.conv()
    results, targets = [sketch.op("Relu", product)], (product.node,) * (use == "target")
    if use == "result":
        results.append(product)
    elif use == "input":
        results.append(sketch.op("Neg", product))
    elif use == "control":
        sketch.op("NoOp", controls=(product.node,))
    assert "_Layer" not in sketch.fused_ops(*results, targets=targets)


def test_control_inputs_are_kept(sketch):
    first = sketch.op("NoOp").node
    y = sketch.op("Relu", sketch.conv(controls=(first,)))
    assert sketch.fuse(y).nodes[y.node].controls == (first,)


@pytest.mark.parametrize("is_training", [True, False])
def test_batch_norm_stays_if_it_trains_or_its_statistics_are_fetched(sketch, is_training):
    vectors = map(sketch.constant, abs(noise(4, 4)))
    y = sketch.op("FusedBatchNormV3", sketch.conv(), *vectors, is_training=is_training)
    assert "_Layer" not in sketch.fused_ops(y if is_training else Output(y.node, 1))


def test_a_step_on_another_device_stays(sketch):
    assert sketch.fused_ops(sketch.op("Relu", sketch.conv(), device="b")) == ["Conv2D", "Relu"]


def test_a_convolution_does_not_wait_for_another_devices_work(sketch):
    remote = sketch.op("Neg", sketch.conv(device="b"))
    assert "_Layer" not in sketch.fused_ops(sketch.op("AddV2", sketch.conv(), remote))


def test_an_infinite_scale_gives_infinities(sketch):
    y = sketch.op("Mul", sketch.conv(), sketch.constant(np.full(4, np.inf)))
    assert sketch.fused_ops(y) == ["_Layer"]


@pytest.mark.parametrize(("depth", "biases", "culprit"), [(3, 4, "conv"), (4, 5, "bias")])
def test_an_error_names_the_node_at_fault(sketch, depth, biases, culprit):
    y = sketch.conv(filters=sketch.constant(noise(3, 3, depth, 4)), name="conv")
    y = sketch.op("Relu", sketch.op("BiasAdd", y, sketch.constant(noise(biases)), name="bias"))
    with pytest.raises(InvalidArgumentError, match=f"Node '{culprit}'"):
        sketch.evaluate(sketch.fuse(y))


@pytest.mark.parametrize("shape", [(1, 30, 27, 48), (13, 7, 7, 48), (1, 3, 3, 48)])
@pytest.mark.parametrize("odd_value", [0.5, np.inf, np.nan])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 3e-5)])
def test_wide_layers(sketch, shape, odd_value, dtype, tolerance):
    images = noise(*shape, dtype=dtype)
    images[0, 0, 0, 0] = odd_value
    filters = sketch.constant(noise(3, 3, 48, 50, dtype=dtype) / 20)
    y = sketch.op(
        "Mul", sketch.conv(sketch.fed(images), filters), sketch.fed(noise(50, dtype=dtype))
    )
    y = sketch.op("Relu", sketch.op("AddV2", y, sketch.fed(noise(*shape[:3], 50, dtype=dtype))))
    assert sketch.fused_ops(y, tolerance=tolerance) == ["_Layer"]
