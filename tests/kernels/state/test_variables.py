import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.kernels.state.steps import Step, make_node
from zrt.framework import errors
from zrt.framework.dtypes import FLOAT32, INT32
from zrt.framework.shapes import ANY_SHAPE, Shape
from zrt.kernels.context import PrivateMemory, StepAbortedError
from zrt.kernels.state.resources import ANONYMOUS_NAME, lasting_key
from zrt.kernels.state.variables import snapshot

UPDATES = {
    "add": lambda step, v: step.AssignAddVariableOp(v, [1.0, 1.0]),
    "scatter": lambda step, v: step.ResourceScatterAdd(v, [0, 1], 1.0),
    "scatter_nd": lambda step, v: step.ResourceScatterNdAdd(v, [[0], [1]], [1.0, 1.0]),
    "slice": lambda step, v: step.ResourceStridedSliceAssign(v, [0], [2], [1], [2.0, 3.0]),
    "dense": lambda step, v: step.ResourceApplyGradientDescent(v, 0.5, [-2.0, -2.0]),
    "sparse": lambda step, v: step.ResourceSparseApplyProximalGradientDescent(
        v, 0.5, 0.0, 0.0, [-2.0, -2.0], [0, 1]
    ),
}
each_update = pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)


class Lending(PrivateMemory):
    def is_lent(self, array):
        return True


class Borrowing(PrivateMemory):
    def is_borrowed(self, array):
        return True


@each_update
@pytest.mark.parametrize(("memory", "in_place"), [(PrivateMemory(), True), (Lending(), False)])
def test_update_is_in_place_unless_the_buffer_is_lent(update, memory, in_place):
    step = Step(memory=memory)
    v = step.variable([1.0, 2.0])
    address = step.read(v).ctypes.data
    update(step, v)
    assert (step.read(v).ctypes.data == address) == in_place
    assert_array_equal(step.read(v), [2, 3])


@each_update
def test_update_spares_a_view_of_an_earlier_read(update):
    step = Step()
    v = step.variable([1.0, 2.0])
    view = snapshot(v, step.context)[::-1]
    update(step, v)
    assert_array_equal(view, [2, 1])
    assert_array_equal(step.read(v), [2, 3])


@pytest.mark.parametrize("update", [*UPDATES.values(), lambda s, v: s.AssignVariableOp(v, [0.0])])
def test_aborted_step_changes_nothing(update):
    step = Step()
    v = step.variable([1.0, 2.0])
    step.context.abort()
    with pytest.raises(StepAbortedError, match="was aborted"):
        update(step, v)
    assert_array_equal(step.read(v), [1, 2])


@pytest.mark.parametrize(
    ("update", "text"),
    [
        (lambda step, v: step.AssignAddVariableOp(v, 1.0), "the update has shape"),
        (lambda step, v: step.AssignAddVariableOp(v, [1, 1]), "float32, not int32"),
        (
            lambda step, v: step.AssignVariableOp(v, [1.0], validate_shape=True),
            "the value has shape",
        ),
        (lambda step, v: step.ResourceScatterUpdate(v, [0, 2], [5.0, 5.0]), "= 2 is not in"),
        (lambda step, v: step.ResourceScatterUpdate(v, [0, -1], [5.0, 5.0]), "= -1 is not in"),
        (lambda step, v: step.ResourceScatterDiv(v, [0, 1], [2.0, 0.0]), "Division by zero"),
        (lambda step, v: step.ResourceScatterNdAdd(v, [[0], [2]], [5.0, 5.0]), "does not index"),
        (
            lambda step, v: step.ResourceStridedSliceAssign(v, [0], [2], [1], [5.0, 5.0, 5.0]),
            "could not broadcast",
        ),
        (
            lambda step, v: step.ResourceApplyGradientDescent(v, [1.0], [1.0, 1.0]),
            "alpha must have rank 0",
        ),
        (
            lambda step, v: step.ResourceApplyAdagrad(
                v, step.variable([1.0], "a"), 1.0, [1.0, 1.0]
            ),
            "slot 'a' has shape",
        ),
        (
            lambda step, v: step.ResourceApplyAdagrad(v, v, 1.0, [1.0, 1.0]),
            "its own optimizer slot",
        ),
    ],
)
def test_refused_update_changes_nothing(update, text):
    step = Step()
    v = step.variable([1.0, 2.0])
    with pytest.raises(errors.InvalidArgumentError, match=text):
        update(step, v)
    assert_array_equal(step.read(v), [1, 2])


def test_assignment_copies_only_what_it_must():
    def is_shared(step, value):
        return np.shares_memory(step.read(step.variable(value)), value)

    large = np.zeros(100)
    assert is_shared(Step(), large)
    assert not is_shared(Step(), large[:10])
    assert not is_shared(Step(), np.broadcast_to(large, (2, 100)))
    assert not is_shared(Step(memory=Borrowing()), large)


@pytest.mark.parametrize("shape", [(), (3, 70_000)])
def test_threads_lose_no_update_and_see_none_half_done(shape):
    step = Step()
    v = step.variable(np.zeros(shape, np.float32))

    def add_and_read(_):
        step.next_step().AssignAddVariableOp(v, np.ones(shape, np.float32))
        return np.ptp(step.read(v))

    with ThreadPoolExecutor(8) as pool:
        assert not any(pool.map(add_and_read, range(200)))
    assert_array_equal(step.read(v), np.full(shape, 200))


def test_ref_ops_pass_on_a_handle_that_survives_pickling_and_its_session():
    step = Step()
    v = step.AssignSub(step.variable([5, 6], ref=True), [1, 2])
    assert_array_equal(step.next_session().read(pickle.loads(pickle.dumps(v))), [4, 4])


def test_uninitialised_variable_fails_with_the_code_of_its_form():
    step = Step()
    ref = step.VariableV2(dtype=FLOAT32, shape=Shape(()), name="a")
    resource = step.VarHandleOp(dtype=FLOAT32, shape=Shape(()), name="b")
    assert snapshot(ref, step.context) is None
    assert not step.IsVariableInitialized(ref)
    with pytest.raises(errors.FailedPreconditionError, match="'a' is uninitialized"):
        step.AssignAdd(ref, 1.0)
    with pytest.raises(errors.FailedPreconditionError, match="'b' is uninitialized"):
        step.read(resource)
    with pytest.raises(errors.NotFoundError, match="'b' is uninitialized"):
        step.AssignAddVariableOp(resource, 1.0)


def test_lost_variable_says_why_until_it_is_assigned():
    step = Step()
    attrs = {"dtype": FLOAT32, "shape": ANY_SHAPE, "shared_name": "w"}
    step.scope.cluster.lost[lasting_key(make_node("VarHandleOp", [], **attrs))] = "SIGKILL"
    v = step.VarHandleOp(**attrs)
    with pytest.raises(errors.FailedPreconditionError, match="SIGKILL"):
        step.AssignAddVariableOp(v, 1.0)
    step.AssignVariableOp(v, 3.0)
    assert step.read(v) == 3
    step.DestroyResourceOp(v)
    with pytest.raises(errors.FailedPreconditionError, match="uninitialized"):
        step.read(v)


def test_anonymous_variables_are_distinct_and_end_with_the_step():
    step = Step()
    first, second = (step.variable(value, ANONYMOUS_NAME) for value in (1, 2))
    assert (step.read(first), step.read(second)) == (1, 2)
    assert not step.next_step().VarIsInitializedOp(first)


def test_temporary_variable_gives_up_its_value():
    step = Step()
    v = step.AssignAdd(step.TemporaryVariable(shape=Shape((2,)), dtype=INT32), [1, 2])
    assert_array_equal(step.DestroyTemporaryVariable(v, var_name="node"), [1, 2])
    assert not step.IsVariableInitialized(v)


def test_two_nodes_cannot_hold_one_temporary_name_at_once():
    step, attrs = Step(), {"shape": Shape(()), "dtype": INT32, "var_name": "sum"}
    first = step.TemporaryVariable(name="a", **attrs)
    with pytest.raises(errors.AlreadyExistsError, match="'a' has made temporary variable 'sum'"):
        step.TemporaryVariable(name="b", **attrs)
    step.DestroyTemporaryVariable(first, var_name="sum")
    assert step.read(step.TemporaryVariable(name="b", **attrs)) == 0


def test_count_up_to_stops_at_its_limit():
    step = Step()
    v = step.variable(0, ref=True)
    assert [step.CountUpTo(v, limit=2) for _ in range(2)] == [0, 1]
    with pytest.raises(errors.OutOfRangeError, match="limit of 2"):
        step.CountUpTo(v, limit=2)


def test_gathers_pick_rows_and_elements():
    step = Step()
    v = step.variable([[1, 2], [3, 4]])
    assert_array_equal(step.ResourceGather(v, [1], dtype=INT32), [[3, 4]])
    assert_array_equal(step.ResourceGather(v, [1, 0], dtype=INT32, batch_dims=1), [2, 3])
    assert_array_equal(step.ResourceGatherNd(v, [[1, 0]], dtype=INT32), [3])


COMBINERS = {
    "Update": lambda old, new: new,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda old, new: np.trunc(old / new),
    "Min": np.minimum,
    "Max": np.maximum,
}


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(list(COMBINERS)), st.lists(st.integers(0, 3)), st.sampled_from([1, 20]))
def test_scatter_acts_as_if_row_by_row(name, indices, width):
    generator = np.random.default_rng(0)
    expected = generator.integers(-99, 99, (4, width))
    updates = generator.choice([-3, -1, 2, 5], (len(indices), width))
    step = Step()
    v = step.variable(expected.copy(), ref=True)
    getattr(step, f"Scatter{name}")(v, np.array(indices, int), updates)
    for index, row in zip(indices, updates, strict=True):
        expected[index] = COMBINERS[name](expected[index], row)
    assert_array_equal(step.read(v), expected)


def test_ref_select_gives_the_chosen_variable():
    step = Step()
    refs = [step.variable(1.0, name, ref=True) for name in "ab"]
    step.AssignAdd(step.RefSelect(1, *refs), 5.0)
    assert [step.read(ref) for ref in refs] == [1, 6]
    with pytest.raises(errors.InvalidArgumentError, match="index"):
        step.RefSelect(-1, *refs)


@pytest.mark.parametrize("width", [1, 32])
@pytest.mark.parametrize("op", ["ResourceScatterMin", "ResourceScatterMax"])
def test_scattering_an_extreme_keeps_old_nans_and_ignores_new_ones(op, width):
    step = Step()
    handle = step.variable([[np.nan] * width, [1.0] * width])
    getattr(step, op)(handle, [0, 1], [[2.0] * width, [np.nan] * width])
    np.testing.assert_array_equal(step.read(handle)[:, 0], [np.nan, 1])


def test_an_nd_scatter_uses_only_the_first_of_a_vector_of_indices():
    step = Step()
    handle = step.variable([0, 0, 0])
    step.ResourceScatterNdAdd(handle, [1, 2], [5, 6])
    assert step.read(handle).tolist() == [0, 5, 0]
