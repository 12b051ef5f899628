import numpy as np
import pytest

from tests.analysis.interpreter import Interpreter
from tests.analysis.sketch import Sketch, all_nodes, lowered, run_both
from zrt.analysis.control_flow.lower_refs import lower_refs
from zrt.framework import dtypes, errors


@pytest.fixture
def s():
    s = Sketch()
    s.x, s.v = s.arg(name="x"), s.variable("v", "VariableV2", device="/job:ps")
    return s


def test_each_consumer_reads_after_its_other_inputs(s):
    first = s.Neg(s.v, after=[s.Assign(s.v, s.x)])
    ten = s.const(10, after=[s.AssignAdd(s.v, s.x, after=[first])])
    assert run_both(s.graph([first, s.Mul(s.v, ten)]), 3) == [-3, 60]


def test_a_read_waits_for_another_ref_input(s):
    assert run_both(s.graph([s.AddV2(s.v, s.Assign(s.v, s.x))]), 3) == [6]


def test_reads_are_made_on_the_variables_device(s):
    assigned = s.Assign(s.v, s.x, device="/job:worker")
    graph = lower_refs(s.graph([assigned, s.Mul(assigned, assigned, device="/job:worker")]))
    assert [node.device for node in all_nodes(graph, "ReadVariableOp")] == ["/job:ps"] * 2
    assert graph.main.type_of(assigned) == dtypes.RESOURCE
    assert graph.main.type_of(graph.main.results[0]) == dtypes.INT32


def test_a_dead_consumer_does_not_read(s):
    positive = s.Greater(s.x, s.const(0))
    uninitialized = s.cond(positive, s.x, lambda x: s.Mul(s.v, x), s.Neg)
    assert run_both(s.graph([uninitialized]), -3) == [3]


def test_a_ref_passes_through_a_cond(s):
    start = s.Assign(s.v, s.const(5))
    false, true = s.switch(s.v, s.Greater(s.x, s.const(0), after=[start]), "RefSwitch")
    graph = s.graph([s.RefMerge(false, s.AssignAdd(true, s.x))])
    assert [run_both(graph, x) for x in (-1, 2)] == [[5], [7]]
    assert not any(node.op.startswith("Ref") for node in all_nodes(lower_refs(graph)))


def test_many_refs_share_one_wait(s):
    refs = [s.Assign(s.variable(f"v{i}", "VariableV2"), s.x) for i in range(100)]
    graph = s.graph([s.AddN(*refs)])
    assert run_both(graph, 2) == [200]
    assert sum(len(node.controls) for node in all_nodes(lower_refs(graph))) == 200


def test_a_fed_variable_cannot_be_assigned(s):
    with pytest.raises(errors.InvalidArgumentError, match="'update'"):
        lower_refs(s.graph([s.Assign(s.x, s.x, name="update")]))


def test_an_identity_of_a_ref_sees_the_updates_before_its_consumer(s):
    alias = s.Identity(s.v, after=[s.Assign(s.v, s.x)])
    before = s.Neg(alias)
    after = s.Neg(s.Identity(alias), after=[s.AssignAdd(s.v, s.x, after=[before])])
    assert run_both(s.graph([before, after, alias]), 3) == [-3, -6, 6]


def test_an_identity_that_no_update_follows_is_read_once_for_all_its_consumers(s):
    alias = s.Identity(s.v)
    step = s.AssignSub(s.v, s.AddV2(s.Neg(alias), s.Square(alias)))
    assert len(all_nodes(lower_refs(s.graph([], [step])), "ReadVariableOp")) == 1


@pytest.mark.parametrize(("is_assigned", "expected"), [(False, -3), (True, 3)])
def test_an_if_on_being_initialised_reads_only_in_its_branch(s, is_assigned, expected):
    branches = {}
    for place, key in enumerate(["then_branch", "else_branch"]):
        inner = s.inner()
        branches[key] = inner.define(key, [[inner.arg(), inner.arg()][place]])
    has_value = s.IsVariableInitialized(s.v, after=[s.Assign(s.v, s.x)] * is_assigned)
    value = s.StatelessIf(has_value, s.v, s.Neg(s.x), Tout=(dtypes.INT32,), **branches)
    assert Interpreter().run(lowered(s.graph([value])), [np.int32(3)]) == [expected]
