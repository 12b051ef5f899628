"""Mutexes and accumulators: who waits, and what ends a wait."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.graph_defs import eventually
from tests.kernels.state.steps import Step, make_node
from zrt.framework import errors
from zrt.framework.dtypes import FLOAT32
from zrt.framework.shapes import ANY_SHAPE
from zrt.kernels.state.resources import lasting_key

ACCUMULATOR = {"dtype": FLOAT32, "shape": ANY_SHAPE}


def waiting(pool, step, op, *inputs, **attrs):
    future = pool.submit(getattr(step, op), *inputs, **attrs)
    eventually(lambda: step.context._wakers)
    assert not future.done()
    return future


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.mark.parametrize("ending", ["consumed", "dropped", "aborted"])
def test_a_mutex_passes_to_the_next_step_however_its_lock_ends(pool, ending):
    step = Step()
    mutex = step.MutexV2()
    held = step.MutexLock(mutex)
    second = waiting(pool, step.next_step(), "MutexLock", mutex)
    if ending == "consumed":
        step.ConsumeMutexLock(held)
    elif ending == "dropped":
        del held
    else:
        step.context.abort()
    assert second.result(10).release.alive


def test_an_aborted_wait_leaves_the_mutex_with_its_holder(pool):
    step = Step()
    mutex, impatient = step.MutexV2(), step.next_step()
    held = step.MutexLock(mutex)
    second = waiting(pool, impatient, "MutexLock", mutex)
    impatient.context.abort()
    with pytest.raises(errors.CancelledError, match="aborted"):
        second.result(10)
    third = waiting(pool, step.next_step(), "MutexLock", mutex)
    step.ConsumeMutexLock(held)
    assert third.result(10).release.alive


def test_a_take_waits_for_enough_gradients_and_an_abort_loses_none(pool):
    step = Step()
    total, impatient = step.ResourceConditionalAccumulator(**ACCUMULATOR), step.next_step()
    step.ResourceAccumulatorApplyGradient(total, np.int64(0), 1.0)
    first, second = (
        waiting(pool, taker, "ResourceAccumulatorTakeGradient", total, 2, dtype=FLOAT32)
        for taker in (impatient, step.next_step())
    )
    impatient.context.abort()
    with pytest.raises(errors.CancelledError, match="aborted"):
        first.result(10)
    step.ResourceAccumulatorApplyGradient(total, np.int64(0), 4.0)
    assert second.result(10) == 2.5


def test_a_reset_ends_a_take(pool):
    step = Step()
    total = step.ConditionalAccumulator(**ACCUMULATOR)
    taking = waiting(pool, step.next_step(), "AccumulatorTakeGradient", total, 1, dtype=FLOAT32)
    step.scope.session.clear()
    with pytest.raises(errors.CancelledError, match="was reset"):
        taking.result(10)


def test_a_lost_accumulator_is_an_error():
    step = Step()
    step.scope.session.lost[lasting_key(make_node("ConditionalAccumulator", []))] = "SIGKILL"
    with pytest.raises(errors.FailedPreconditionError, match="lost with its worker: SIGKILL"):
        step.AccumulatorNumAccumulated(step.ConditionalAccumulator(**ACCUMULATOR))
