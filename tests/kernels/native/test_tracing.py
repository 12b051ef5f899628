"""A new shape replays a translation, and gets what a translation of its own would give."""

import copy
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.native import test_fusions as layers
from tests.kernels.native.cases import CASES, Draw
from tests.kernels.native.support import context, noise
from tests.kernels.native.test_rules import region_for
from tests.kernels.native.test_scan import WIDTH, recurrent, scan_of
from zrt.kernels.native import compiled
from zrt.kernels.native.tracing import Trace, computed, concrete


@pytest.fixture
def walks(monkeypatch):
    made = []
    monkeypatch.setattr(compiled, "Trace", lambda: made.append(1) or Trace())
    return made


def outcome(region, inputs):
    try:
        return [(x.shape, x.tobytes()) for x in region.run_natively(inputs, context())]
    except Exception:
        return None


def check(op, seed):
    d = Draw([seed, zlib.crc32(op.encode())])
    forced, feeds = region_for(op, *CASES[op](d, op), d)
    forced.native(*feeds)
    for _ in range(3):
        sizes = {size: d.choice(size, size, d.number(0, 9)) for x in feeds for size in x.shape}
        inputs = forced.inputs([np.resize(x, [sizes[size] for size in x.shape]) for x in feeds])
        assert outcome(forced.region, inputs) == outcome(copy.copy(forced.region), inputs)


@pytest.mark.parametrize("op", sorted(CASES))
def test_earlier_shapes_change_no_result(op):
    check(op, 0)


@pytest.mark.slow
@pytest.mark.parametrize("op", sorted(CASES))
def test_many_more_earlier_shapes(op):
    for seed in range(1, 3):
        check(op, seed)


def encoder(s, x):
    """Positions, a causal mask and the last token, all of which follow from the length."""
    rows = s.Sum(x, s.const(2))
    length = s.GatherV2(s.Shape(rows), s.const(1), s.const(0))
    positions = s.GatherV2(s.f(noise(40, 8)), s.Range(s.const(0), length, s.const(1)), s.const(0))
    rows = layers.norm_by_shifted_moments(s, s.AddV2(rows, positions))
    scores = s.MatrixBandPart(s.BatchMatMulV2(rows, rows, adj_y=True), s.const(-1), s.const(0))
    bounds = map(s.const, ([0, -1], [0, 0], [1, 1]))
    masks = {"begin_mask": 1, "end_mask": 1, "shrink_axis_mask": 2}
    return s.StridedSlice(s.BatchMatMulV2(s.Softmax(scores), rows), *bounds, **masks)


@pytest.mark.parametrize(
    "build",
    [encoder, layers.attention, layers.group_norm, layers.residual_block, layers.convolution_3d],
)
def test_a_model_is_walked_once_for_all_its_shapes(build, walks, engine):
    forced = layers.region(build)
    for shape in [(3, 11, 7, 8), (5, 13, 9, 8), (7, 17, 5, 8)]:
        forced.check(noise(*shape), tolerance=1e-3)
    assert len(walks) == 1


def test_a_loop_is_walked_once_for_all_its_lengths(walks, engine):
    _, bound = scan_of(recurrent(backwards=True))
    for length, batch in [(5, 3), (9, 2), (4, 7)]:
        region, inputs = bound(noise(length, batch, WIDTH), noise(batch, WIDTH))
        found, expected = (
            run(inputs, context()) for run in (region.run_natively, region.run_on_numpy)
        )
        np.testing.assert_allclose(found[0], expected[0], atol=1e-5)
    assert len(walks) == 1


def program(a, b):
    """Arithmetic, decisions, and each way in which a size can leave the trace."""
    wide = max(a * 2 - b, 1) + -a // 3 % (b + 1)
    if a == b or not a % 4:
        return wide, [0, 1, 2, 3, 4, 5, 6][a], computed(divmod, wide, 2)
    return {2: "two"}.get(b), computed(np.arange, a).shape, 7 - wide


@settings(max_examples=200, deadline=None, derandomize=True)
@given(*[st.tuples(st.integers(0, 6), st.integers(0, 6))] * 2)
def test_a_replay_gives_the_programs_result_or_none(first, second):
    trace = Trace()
    result = program(*trace.value("inputs", lambda: first))
    replay = trace.function(result)
    assert concrete(result) == replay(first) == program(*first)
    assert replay(second) in (None, program(*second))
