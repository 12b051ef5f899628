import numpy as np
import pytest

from tests.analysis.interpreter import Interpreter
from tests.analysis.sketch import Sketch, all_nodes, lowered, run_both
from zrt.analysis.control_flow.frames import FRAME_OPS
from zrt.analysis.control_flow.functionalize_while import functionalize_loops
from zrt.analysis.facts.bodies import MAX_NESTING
from zrt.framework import errors
from zrt.framework.graph import Output


class Counting:
    """`for i in range(limit)`, to which a test adds before it calls `close`."""

    def __init__(self, s, limit, frame="loop", start=None, test=lambda i: i, **keywords):
        self.s, self.frame = s, frame
        self.merge = s.open_loop(start or s.const(0), frame, **keywords)
        self.tested = test(self.merge)
        self.predicate = s.LoopCond(s.Less(self.tested, s.invariant(limit, frame)))
        self.last, self.current = s.switch(self.merge, self.predicate)
        self.i = s.Identity(self.current)

    def accumulate(self, initial, update):
        merge = self.s.open_loop(initial, self.frame)
        last, current = self.s.switch(merge, self.predicate)
        self.s.close_loop(merge, update(current))
        return self.s.Exit(last)

    def close(self, after=()):
        following = self.s.AddV2(self.i, self.s.const(1, after=[self.i]))
        self.s.close_loop(self.merge, following, after=after)
        return self.s.Exit(self.last)


@pytest.fixture
def s():
    s = Sketch()
    s.n = s.arg(name="n")
    return s


def zeroed(s):
    v = s.variable("v")
    return v, s.AssignVariableOp(v, s.const(0))


@pytest.mark.parametrize(("n", "total"), [(0, 0), (1, 0), (5, 10)])
def test_a_plain_loop_needs_no_switch(s, n, total):
    loop = Counting(s, s.n)
    result = loop.accumulate(s.const(0), lambda acc: s.AddV2(acc, loop.i))
    loop.close()  # its Exit is pruned
    graph = s.graph([result])
    assert run_both(graph, n) == [total]
    ops = [node.op for node in all_nodes(functionalize_loops(graph))]
    assert ops.count("While") == 1
    assert not {"Switch", "Merge", *FRAME_OPS}.intersection(ops)


def test_nested_loops_with_a_cond(s):
    outer = Counting(s, s.n)

    def add_even_numbers(acc):
        inner = Counting(s, outer.i, "inner", s.const(0, after=[outer.i]))
        two = s.const(2, after=[inner.i])
        is_even = s.Equal(s.FloorMod(inner.i, two), s.Sub(two, two))
        total = inner.accumulate(
            acc, lambda x: s.cond(is_even, x, lambda y: s.AddV2(y, inner.i), s.Identity)
        )
        inner.close()
        return total

    graph = s.graph([outer.accumulate(s.const(0), add_even_numbers), outer.close()])
    assert run_both(graph, 6) == [10, 6]
    assert [len(all_nodes(lowered(graph), op)) for op in ("While", "If", "Switch")] == [2, 1, 0]


@pytest.mark.parametrize(("n", "expected"), [(3, 3), (-2, -2)])
def test_a_loop_in_a_branch(s, n, expected):
    def count(limit):
        return Counting(s, limit, start=s.Sub(limit, limit)).close()

    graph = s.graph([s.cond(s.Greater(s.n, s.const(0)), s.n, count, s.Identity)])
    assert run_both(graph, n) == [expected]


def test_an_effect_in_the_head_that_the_body_uses_runs_once_an_iteration(s):
    v, start = zeroed(s)
    handle = s.invariant(v)

    def count_tests(i):
        return s.read(handle, after=[s.AssignAddVariableOp(handle, s.const(1, after=[i]))])

    loop = Counting(s, s.n, test=count_tests, after=[start])
    total = loop.accumulate(s.const(0), lambda acc: s.AddV2(acc, loop.tested))
    done = loop.close()
    assert run_both(s.graph([total, done, s.read(v, after=[done])]), 4) == [6, 3, 4]


@pytest.mark.parametrize(("part", "runs"), [("merge", 4), ("i", 3), ("last", 1)])
def test_a_target_in_a_frame_runs_as_often_as_it_did(s, part, runs):
    loop = Counting(s, s.n)
    target = s.Neg(getattr(loop, part))
    loop.close()
    graph = s.graph([], [target, loop.predicate])
    for version in (graph, lowered(graph)):
        interpreter = Interpreter()
        interpreter.run(version, [np.int32(3)])
        assert interpreter.ran["Neg"] == runs


def test_what_follows_a_trigger_runs_in_the_last_iteration_too(s):
    v, start = zeroed(s)
    loop = Counting(s, s.n, after=[start])
    one = s.const(1, after=[s.ControlTrigger(after=[loop.i])])
    graph = s.graph([loop.close(after=[s.AssignAddVariableOp(s.invariant(v), one)])])
    interpreter = Interpreter()
    assert interpreter.run(lowered(graph), [np.int32(3)]) == [3]
    assert interpreter.ran["AssignAddVariableOp"] == 4


def test_a_variable_without_a_switch(s):
    merge = s.open_loop(s.const(0))
    loop = Counting(s, s.n, test=lambda i: merge)
    s.close_loop(merge, s.Mul(loop.i, loop.i))
    assert run_both(s.graph([loop.close()]), 10) == [5]


def test_an_exit_of_a_value_computed_in_the_head(s):
    loop = Counting(s, s.n, test=s.Square)
    result = s.Exit(s.Identity(s.switch(loop.tested, loop.predicate)[0]))
    assert run_both(s.graph([result, loop.close()]), 10) == [16, 4]


def test_a_resource_as_a_loop_variable(s):
    v, start = zeroed(s)
    loop = Counting(s, s.n)
    handle = loop.accumulate(
        s.Identity(v, after=[start]),
        lambda h: s.Identity(h, after=[s.AssignAddVariableOp(h, loop.i)]),
    )
    loop.close()
    assert run_both(s.graph([s.read(handle)]), 5) == [10]


def test_a_frame_in_a_function(s):
    inner = s.inner()
    function = inner.define("count", [Counting(inner, inner.arg()).close()])
    assert run_both(s.graph([s.call(function, s.call(function, s.n))]), 4) == [4]


def no_loop_cond(s):
    return s.Exit(s.Enter(s.n, frame_name="loop", name="culprit"))


def exit_without_enter(s):
    return s.Exit(s.n, name="culprit")


def two_loop_conds(s):
    loop = Counting(s, s.n)
    return loop.close(after=[s.LoopCond(loop.predicate, name="culprit")])


def input_from_outside(s):
    loop = Counting(s, s.n)
    return loop.close(after=[s.AddV2(loop.i, s.n, name="culprit")])


def fetch_from_inside(s):
    loop = Counting(s, s.n)
    loop.close()
    return s.Neg(loop.i, name="culprit")


def exit_from_the_body(s):
    loop = Counting(s, s.n)
    loop.close()
    return s.Exit(loop.i, name="culprit")


def one_time_enter_in_the_body(s):
    loop = Counting(s, s.n)
    return loop.close(after=[s.AddV2(loop.i, s.Enter(s.n, frame_name="loop"), name="culprit")])


def value_index_of_a_variable(s):
    loop = Counting(s, s.n)
    return loop.close(after=[s.Neg(Output(loop.merge.node, 1), name="culprit")])


def two_back_edges(s):
    loop = Counting(s, s.n)
    back = s.NextIteration(loop.i)
    return loop.close(after=[s.Merge(s.invariant(s.n), back, back, name="culprit")])


def waits_for_its_own_exit(s):
    loop = Counting(s, s.n)
    done = s.Neg(loop.close(), name="culprit")
    return loop.accumulate(done, s.Neg)


def too_deep(s):
    value = s.n
    for depth in range(10 * MAX_NESTING):
        value = s.Enter(value, frame_name="f", name="culprit" if depth == MAX_NESTING else None)
    return value


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (no_loop_cond, errors.UnimplementedError),
        (exit_without_enter, errors.InvalidArgumentError),
        (two_loop_conds, errors.UnimplementedError),
        (input_from_outside, errors.InvalidArgumentError),
        (fetch_from_inside, errors.InvalidArgumentError),
        (exit_from_the_body, errors.UnimplementedError),
        (one_time_enter_in_the_body, errors.UnimplementedError),
        (value_index_of_a_variable, errors.UnimplementedError),
        (two_back_edges, errors.UnimplementedError),
        (waits_for_its_own_exit, errors.InvalidArgumentError),
        (too_deep, errors.UnimplementedError),
    ],
)
def test_a_malformed_loop_is_refused_by_name(s, build, error):
    with pytest.raises(error, match="culprit"):
        functionalize_loops(s.graph([build(s)]))
