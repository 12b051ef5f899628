import numpy as np
import pytest

from tests.analysis.sketch import Sketch, all_nodes, lowered, run_both
from zrt.analysis.control_flow.cond_states import (
    ALWAYS,
    DEAD,
    ELSE,
    MAX_COND_DEPTH,
    THEN,
    Condition,
    StateMap,
    join_merge,
    join_non_merge,
)
from zrt.analysis.control_flow.functionalize_cond import functionalize_conds
from zrt.analysis.graphdef.exporting import export_graph
from zrt.analysis.graphdef.importing import import_graph
from zrt.framework import dtypes, errors
from zrt.framework.graph import Output, topological_order

THEN_P, ELSE_P = (frozenset({Condition(Output("p"), branch)}) for branch in (THEN, ELSE))
THEN_Q = frozenset({Condition(Output("q"), THEN)})


@pytest.fixture
def s():
    """A body with the arguments `s.p`, `s.q` and `s.x`."""
    s = Sketch()
    s.p, s.q, s.x = s.arg(dtypes.BOOL, "p"), s.arg(dtypes.BOOL, "q"), s.arg(name="x")
    return s


def counts(graph):
    """How many Ifs the passes make, and how many Merges they leave."""
    graph = lowered(graph)
    return len(all_nodes(graph, "If")), len(all_nodes(graph, "Merge"))


def table(graph, x=3):
    """The first result, for (p, q) = FF, FT, TF and TT."""
    return [run_both(graph, p, q, x)[0] for p in (False, True) for q in (False, True)]


def test_only_a_merge_joins_both_branches():
    with pytest.raises(errors.InvalidArgumentError, match="both branches"):
        join_non_merge(THEN_P, ELSE_P)
    merged = join_merge(THEN_P, ELSE_P)
    assert merged == ALWAYS
    assert join_non_merge(THEN_P, merged) == THEN_P


def test_a_merge_input_must_be_in_a_branch():
    with pytest.raises(errors.InternalError, match="input that is in no branch"):
        join_merge(ALWAYS, frozenset())


def test_other_joins():
    assert join_merge(THEN_P, None) == THEN_P
    assert join_merge(THEN_P | THEN_Q, ELSE_P | THEN_Q) == THEN_Q
    assert join_merge(THEN_P, DEAD) == join_non_merge(THEN_P, DEAD) == DEAD
    assert join_non_merge(THEN_P, THEN_Q) == THEN_P | THEN_Q
    for other in (THEN_P, THEN_Q, ELSE_P | THEN_Q):
        with pytest.raises(errors.InvalidArgumentError, match="not the two branches on one"):
            join_merge(THEN_P, other)


def test_a_decided_predicate_has_a_dead_side(s):
    _, true = s.switch(s.x, s.p)
    impossible, certain = s.switch(true, s.Identity(s.p))
    merge = s.Merge(impossible, certain)
    states = StateMap(topological_order(s.nodes))
    assert [states.of_output(o) for o in (impossible, certain, merge)] == [DEAD, THEN_P, THEN_P]


def test_a_constant_used_twice_in_each_branch_is_copied_once(s):
    one = s.const(1)

    def branch(value):
        return s.IdentityN(value, one, one)

    graph = functionalize_conds(s.graph([s.cond(s.p, s.x, branch, branch)]))
    graph_def = export_graph(graph)
    assert len(graph_def.library.function) == 2
    for function in graph_def.library.function:
        assert sorted(node.op for node in function.node_def) == ["Const", "IdentityN"]
        assert len({node.name for node in function.node_def}) == 2
    assert import_graph(graph_def).functions.keys() == graph.functions.keys()


def test_the_if_is_named_after_its_merge_and_keeps_devices(s):
    merge = s.cond(s.p, s.x, lambda x: s.Neg(x, device="/task:1"), s.Square, name="y")
    graph = functionalize_conds(s.graph([merge]))
    assert graph.main.nodes["y"].inputs == (Output("y_if"),)
    assert [node.device for node in all_nodes(graph, "Neg")] == ["/task:1"]
    assert not all_nodes(graph, "Switch")


def test_nested_conds(s):
    graph = s.graph([s.cond(s.p, s.x, lambda x: s.cond(s.q, x, s.Neg, s.Square), s.Identity)])
    assert table(graph) == [3, 3, 9, -3]
    assert counts(graph) == (2, 0)


def test_sequential_conds_on_one_predicate_stay_apart(s):
    graph = s.graph([s.cond(s.p, s.cond(s.p, s.x, s.Neg, s.Square), s.Square, s.Neg)])
    assert table(graph) == [-9, -9, 9, 9]
    assert counts(graph) == (2, 0)


def test_unconnected_outputs_share_an_if(s):
    graph = s.graph([s.cond(s.p, s.x, s.Neg, s.Square), s.cond(s.p, s.x, s.Square, s.Identity)])
    assert run_both(graph, True, True, 3) == [-3, 9]
    assert counts(graph) == (1, 0)


def test_a_dead_inner_branch(s):
    graph = s.graph([s.cond(s.p, s.x, lambda x: s.cond(s.p, x, s.Neg, s.Square), s.Identity)])
    assert table(graph) == [3, 3, -3, -3]
    assert counts(graph)[1] == 0


def test_an_effect_that_reaches_no_merge_still_happens_in_order(s):
    v = s.variable("v")
    start = s.AssignVariableOp(v, s.const(10))
    false, true = s.switch(s.x, s.p)
    effect = s.AssignAddVariableOp(v, true, after=[start])
    merge = s.Merge(false, s.Neg(true))
    graph = s.graph([s.read(v, after=[s.ControlTrigger(after=[effect, start])]), merge])
    assert table(graph) == [10, 10, 13, 13]
    assert counts(graph) == (1, 0)


def test_a_target_in_a_branch_runs(s):
    false, true = s.switch(s.x, s.p)
    graph = s.graph([s.Merge(false, true)], [s.FloorDiv(true, s.const(0))])
    assert run_both(graph, False, False, 3) == [3]
    assert lowered(graph).main.targets == ("Merge_if",)
    assert len(all_nodes(lowered(graph), "FloorDiv")) == 1


def test_a_value_fed_into_a_branch_is_always_live(s):
    false, _ = s.switch(s.x, s.p)
    graph = s.graph([s.Merge(s.Neg(false), s.x)])
    assert table(graph) == [-3, -3, 3, 3]


def three_inputs(s):
    false, true = s.switch(s.x, s.p)
    inner = s.switch(true, s.q)
    return [s.Merge(false, s.Neg(inner[0]), s.Square(inner[1]))], [3, 3, -3, 9]


def value_index(s):
    return [Output(s.cond(s.p, s.x, s.Neg, s.Square).node, 1)], [0, 0, 1, 1]


def value_that_outlives_its_merge(s):
    false, true = s.switch(s.x, s.p)
    inner = s.Neg(true)
    return [s.cond(s.p, s.Merge(false, inner), lambda y: s.Mul(y, inner), s.Neg)], [-3, -3, 9, 9]


def two_predicates(s):
    false, true = s.switch(s.x, s.p)
    return [s.Merge(s.Mul(true, s.switch(s.x, s.q)[1]), false, s.const(0))], [3, 3, 0, 9]


@pytest.mark.parametrize(
    "build", [three_inputs, value_index, value_that_outlives_its_merge, two_predicates]
)
def test_what_has_no_if_form_stays(s, build):
    results, expected = build(s)
    assert table(s.graph(results)) == expected
    assert counts(s.graph(results))[0] == 0


def test_a_fetch_from_a_branch_stays(s):
    false, true = s.switch(s.x, s.p)
    inner = s.Neg(true)
    graph = s.graph([inner, s.Merge(false, inner)])
    assert run_both(graph, True, True, 3) == [-3, -3]
    assert counts(graph) == (0, 1)


def test_conds_that_wait_for_each_other_stay(s):
    (p0, p1), (q0, q1) = s.switch(s.x, s.p), s.switch(s.x, s.q)
    in_p, in_q = s.Neg(p1), s.Square(q1)
    early_p, early_q = s.Merge(p0, in_p), s.Merge(q0, in_q)
    late = s.AddV2(s.Merge(p0, s.Mul(in_p, early_q)), s.Merge(q0, s.Mul(in_q, early_p)))
    assert table(s.graph([late])) == [6, 30, -6, -54]


def test_very_deep_conds_still_run(s):
    value, untaken = s.x, []
    for level in range(3 * MAX_COND_DEPTH):
        false, value = s.switch(value, s.Greater(value, s.const(level)))
        untaken.append(s.Neg(false))
    for other in reversed(untaken):
        value = s.Merge(other, value)
    graph = s.graph([value])
    assert np.ravel([run_both(graph, True, True, x) for x in (30, 500)]).tolist() == [-30, 500]


def test_thousands_of_conds_in_a_row(s):
    value = s.x
    for _ in range(2000):
        value = s.cond(s.p, value, s.Neg, s.Identity)
    assert counts(s.graph([value])) == (2000, 0)
