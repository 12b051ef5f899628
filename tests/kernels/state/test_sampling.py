import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.kernels.state.steps import Step, make_node, tensor
from zrt.framework import errors
from zrt.framework.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from zrt.kernels.state.philox import Philox
from zrt.kernels.state.resources import lasting_key

COUNT = 40_000


def test_seed_repeats_across_sessions_but_not_across_runs():
    def two_runs(**seeds):
        step = Step()
        return [tuple(step.next_step().RandomUniform([4], dtype=FLOAT64, **seeds)) for _ in "ab"]

    first, second = two_runs(seed=7)
    assert first != second
    assert two_runs(seed=7) == [first, second] != two_runs(seed2=7)
    assert two_runs() != two_runs()


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16, FLOAT32, FLOAT64])
@pytest.mark.parametrize(
    ("op", "low", "high", "mean", "deviation"),
    [
        ("RandomUniform", 0, 1, 0.5, 12**-0.5),
        ("RandomStandardNormal", -9, 9, 0, 1),
        ("TruncatedNormal", -2, 2, 0, 0.8796),
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_distribution(op, low, high, mean, deviation, dtype, seed):
    values = getattr(Step(), op)([2, COUNT // 2], dtype=dtype, seed=seed)
    assert (values.dtype, values.shape) == (dtype, (2, COUNT // 2))
    values = values.astype(float)
    assert low <= values.min() < values.max() <= high
    assert values.max() < high or op == "TruncatedNormal"  # which rounds after it truncates
    assert_allclose([values.mean(), values.std()], [mean, deviation], atol=0.04)


def test_stateless_values_depend_on_the_seed_alone():
    def draw(seed):
        step = Step()
        key, counter = step.StatelessRandomGetKeyCounter(seed)
        return tuple(step.StatelessRandomNormalV2([3], key, counter, 1))

    seeds = [[1, 2], [2, 1], [0, 0], [-1, 0], [1, 2]]
    assert len(set(map(draw, seeds))) == len(seeds) - 1


def test_integers_fill_a_half_open_range():
    assert set(Step().RandomUniformInt([200], -1, 2, seed=1)) == {-1, 0, 1}
    with pytest.raises(errors.InvalidArgumentError, match="minval must be less than maxval"):
        Step().RandomUniformInt([1], 2, 2)


def test_shuffle_keeps_rows_whole():
    rows = np.arange(40).reshape(20, 2)
    shuffled = Step().RandomShuffle(rows, seed=1).tolist()
    assert shuffled != sorted(shuffled) == rows.tolist()


def test_multinomial_follows_each_row():
    logits = [[np.log(3), -np.inf, 0], [-np.inf, 500, -np.inf]]
    samples = Step().Multinomial(logits, COUNT, seed=1)
    shares = [np.bincount(row, minlength=3) / COUNT for row in samples]
    assert_allclose(shares, [[0.75, 0, 0.25], [0, 1, 0]], rtol=0.03)


@pytest.mark.parametrize("op", ["RandomGamma", "RandomPoissonV2"])
def test_parameter_is_the_mean(op):
    assert_allclose(getattr(Step(), op)([COUNT], [0.5, 9], seed=1).mean(0), [0.5, 9], rtol=0.03)


def test_generator_state_is_read_then_advanced():
    step = Step()
    state = step.variable(np.array([1, 2, 3]))
    assert_array_equal(step.RngReadAndSkip(state, 1, np.uint64(2)), [1, 2, 3])
    assert_array_equal(step.read(state), [513, 2, 3])


@pytest.mark.parametrize(
    ("op", "bounds"),
    [
        ("StatefulUniform", ()),
        ("StatefulStandardNormalV2", ()),
        ("StatefulTruncatedNormal", ()),
        ("StatefulUniformFullInt", ()),
        ("StatefulUniformInt", (0, 1000)),
    ],
)
def test_a_generators_state_fixes_its_samples_and_drawing_is_as_skipping(op, bounds):
    step = Step()
    drawn, skipped = (step.variable(np.array([1, 0, 7], np.int64), name) for name in "ab")

    def draw(handle):
        return getattr(step, op)(handle, 1, [8], *bounds).tolist()

    first, second = draw(drawn), draw(drawn)
    step.RngSkip(skipped, 1, 8)
    assert first != second == draw(skipped)


@pytest.mark.slow
def test_a_parameterized_normal_keeps_each_row_in_its_bounds_even_far_in_the_tail():
    step = Step()
    tail, half = step.ParameterizedTruncatedNormal(
        [2, 4000], 0.0, [1.0, 2.0], [30.0, 0.0], np.inf, seed=1
    )
    assert 30 <= tail.min() < tail.max() < 31
    assert half.mean() == pytest.approx(2 * np.sqrt(2 / np.pi), rel=0.05)
    with pytest.raises(errors.InvalidArgumentError, match="minval"):
        step.ParameterizedTruncatedNormal([1], 0.0, 1.0, 2.0, 2.0)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**64 - 1), st.integers(0, 2**64 - 1), st.sampled_from([0, 32, 64, 96, 128]))
def test_philox_gives_the_same_blocks_singly_and_at_once_across_a_carry(key, high, bits):
    start = Philox(key, high << 64 | (1 << bits) - 1).skipped(-9)
    blocks = start.blocks(np.arange(20, dtype=np.uint64))
    assert blocks.tolist() == [list(start.block(offset)) for offset in range(20)]
    assert blocks.ravel().tolist() == list(itertools.islice(start.words(), 80))


@pytest.mark.parametrize("op", ["RandomUniform", "RandomShuffle", "RandomGamma"])
def test_a_seeded_stream_that_was_lost_is_an_error_until_a_new_session(op):
    step, inputs = Step(), [tensor([2, 1]), tensor(1.0)][: 1 + (op == "RandomGamma")]
    assert lasting_key(make_node(op, inputs, dtype=FLOAT32)) is None
    step.scope.session.lost[lasting_key(make_node(op, inputs, dtype=FLOAT32, seed2=4))] = "SIGKILL"
    with pytest.raises(errors.FailedPreconditionError, match="lost with its worker: SIGKILL"):
        getattr(step, op)(*inputs, dtype=FLOAT32, seed2=4)
    assert getattr(step.next_session(), op)(*inputs, dtype=FLOAT32, seed2=4).size
