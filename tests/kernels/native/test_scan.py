"""Recurrent loops, against the plain interpreter."""

import numpy as np
import pytest

from tests.analysis.interpreter import Interpreter
from tests.analysis.sketch import Sketch, all_nodes
from tests.kernels.native.support import assert_same, context, noise, placed, regions_of
from zrt.analysis.optimize.regions import choose_regions
from zrt.framework import errors
from zrt.framework.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32, VARIANT
from zrt.framework.graph import Output
from zrt.kernels.native.terms import UnsupportedError

pytestmark = pytest.mark.usefixtures("engine")

WIDTH = 16


def recurrent(
    keep="all", step=1, activation="Tanh", until_small=False, backwards=False, dtype=FLOAT32
):
    """Takes a sequence and a state. Gives the stacked outputs, the last state and the counter."""
    main = Sketch()
    types = INT32, INT32, VARIANT, VARIANT, dtype

    cond = main.inner()
    time, limit, _, _, state = map(cond.arg, types)
    goes_on = cond.Less(time, limit)
    if until_small:
        peak = cond.Max(state, cond.const([0, 1]))
        goes_on = cond.LogicalAnd(goes_on, cond.Less(peak, cond.const(np.float32(9))))

    body = main.inner()
    time, limit, given, made, state = map(body.arg, types)
    place = body.Sub(body.Sub(limit, time), body.const(1)) if backwards else time
    item = body.TensorListGetItem(given, place, body.const(-1), element_dtype=dtype)
    gates = body.AddV2(
        body.MatMul(item, body.const((noise(WIDTH, 2 * WIDTH) / 4).astype(dtype))),
        body.MatMul(state, body.Cast(body.const(noise(WIDTH, 2 * WIDTH) / 3), DstT=dtype)),
    )
    halves = body.Split(body.const(1), gates, num_split=2).node
    state = body.Mul(body.Sigmoid(Output(halves, 0)), body.add(activation, Output(halves, 1)))
    index = place if keep == "all" else body.const(0)
    made = body.TensorListSetItem(made, index, body.Neg(state))
    updates = [body.AddV2(time, body.const(step)), limit, given, body.Identity(made), state]

    sequence, state, anything = main.arg(dtype), main.arg(dtype), main.const(-1)
    length = main.GatherV2(main.Shape(sequence), main.const(0), main.const(0))
    size = length if keep == "all" else main.const(1)
    loop = main.While(
        main.const(0),
        length,
        main.TensorListFromTensor(sequence, anything),
        main.TensorListReserve(anything, size, element_dtype=dtype),
        state,
        cond=cond.define("cond", [goes_on]),
        body=body.define("body", updates),
    ).node
    stacked = main.TensorListStack(Output(loop, 3), anything, element_dtype=dtype)
    return main.graph([stacked, Output(loop, 4), Output(loop, 0)])


def run(graph, *feeds):
    return Interpreter().run(graph, feeds)


def scan_of(graph):
    """A function that gives the region that holds the whole loop, with its inputs."""
    rewritten = choose_regions(placed(graph))
    (node,) = regions_of(rewritten)
    assert not rewritten.functions

    def bound(*feeds):
        main = rewritten.main
        part = type(main)(main.nodes, main.args, node.inputs)
        return node.attrs["region"], run(type(rewritten)(part), *feeds)

    return rewritten, bound


@pytest.mark.parametrize("options", [{}, {"keep": "last"}, {"backwards": True}])
def test_a_whole_loop_runs_natively_for_any_length_and_batch(options):
    graph = recurrent(**options)
    rewritten, bound = scan_of(graph)
    for length, batch in [(5, 3), (1, 1), (9, 2)]:
        feeds = noise(length, batch, WIDTH), noise(batch, WIDTH)
        assert_same(run(rewritten, *feeds), run(graph, *feeds))
        region, inputs = bound(*feeds)
        assert_same(region.run_natively(inputs, context()), region.run_on_numpy(inputs, context()))


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"step": 2}, "leaves items unset"), ({"activation": "Sqrt"}, "infinite or NaN")],
)
def test_an_unusual_loop_runs_on_numpy(options, reason):
    graph, feeds = recurrent(**options), (noise(6, 2, WIDTH), noise(2, WIDTH))
    rewritten, bound = scan_of(graph)
    assert_same(run(rewritten, *feeds), run(graph, *feeds))
    region, inputs = bound(*feeds)
    with pytest.raises(UnsupportedError, match=reason):
        region.run_natively(inputs, context())


def test_an_error_names_the_node_in_the_loop():
    rewritten, _ = scan_of(recurrent())
    with pytest.raises(errors.InvalidArgumentError, match=r"'MatMul' .*mismatch"):
        run(rewritten, noise(4, 2, WIDTH + 1), noise(2, WIDTH))


def test_a_loop_that_tests_its_data_stays_a_loop_with_a_region_in_its_body():
    graph, feeds = recurrent(until_small=True), (noise(6, 2, WIDTH), noise(2, WIDTH))
    rewritten = choose_regions(graph, min_weights=WIDTH**2)
    assert len(all_nodes(rewritten, "While")) == len(regions_of(rewritten)) == 1
    assert_same(run(rewritten, *feeds), run(graph, *feeds))


@pytest.mark.parametrize("half", [FLOAT16, BFLOAT16])
def test_a_16_bit_loop_rounds_alike_natively_and_on_numpy(half):
    _, bound = scan_of(recurrent(dtype=half))
    region, inputs = bound(noise(20, 3, WIDTH).astype(half), noise(3, WIDTH).astype(half))
    found, expected = region.run_natively(inputs, context()), region.run_on_numpy(inputs, context())
    assert_same(found, expected, tolerance=1e-2)
    assert (found[0] == expected[0]).mean() > 0.98
