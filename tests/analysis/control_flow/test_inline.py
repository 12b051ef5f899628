import numpy as np
import pytest

from tests.analysis.interpreter import Interpreter
from tests.analysis.sketch import Sketch, all_nodes, lowered, run_both
from zrt.analysis.control_flow.inline import inline_calls
from zrt.analysis.facts.bodies import MAX_NESTING
from zrt.framework import dtypes, errors
from zrt.framework.graph import FunctionRef, Output

INT = (dtypes.INT32,)


@pytest.fixture
def s():
    s = Sketch()
    s.x = s.arg(name="x")
    return s


def define(s, name, build):
    f = s.inner()
    return f.define(name, [build(f, f.arg())])


def adder(s, listed):
    """Adds its second argument to a variable, and gives it back untouched."""
    f = s.inner()
    handle, amount = f.arg(dtypes.RESOURCE), f.arg()
    effect = f.AssignAddVariableOp(handle, amount)
    return f.define("add", [amount], [effect] * listed)


def test_names_and_devices(s):
    function = define(s, "f", lambda f, x: f.Neg(f.Square(x, device="/task:1")))
    graph = inline_calls(s.graph([s.call(function, s.x, name="call", device="/task:2")]))
    devices = {node.name: node.device for node in all_nodes(graph)}
    assert devices == {"x": "", "call/Square": "/task:1", "call/Neg": "/task:2"}


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("by_control_edge", [True, False])
def test_effects_come_between_a_calls_inputs_and_its_outputs(s, listed, by_control_edge):
    v = s.variable("v")
    call = s.call(adder(s, listed), v, s.x, after=[s.AssignVariableOp(v, s.const(10))])
    read = s.read(v, after=[call if by_control_edge else s.Neg(call)])
    assert run_both(s.graph([read]), 3) == [13]


def test_a_dead_input_kills_the_whole_body(s):
    f = s.inner()
    handle, _ = f.arg(dtypes.RESOURCE), f.arg()
    function = f.define("f", [f.const(7)], [f.AssignVariableOp(handle, f.const(1))])
    false, true = s.switch(s.x, s.Greater(s.x, s.const(0)))
    merge = s.Merge(s.call(function, s.variable("v"), true), false, false)
    interpreter = Interpreter()
    assert interpreter.run(lowered(s.graph([merge])), [np.int32(-3)]) == [-3]
    assert interpreter.ran["AssignVariableOp"] == 0


def test_a_dead_effect_does_not_kill_the_outputs(s):
    f = s.inner()
    handle, x = f.arg(dtypes.RESOURCE), f.arg()
    effect = f.AssignVariableOp(handle, f.switch(x, f.Greater(x, f.const(0)))[1])
    call = s.call(f.define("f", [x], [effect]), s.variable("v"), s.x)
    assert run_both(s.graph([call]), -3) == [-3]


def test_what_a_function_does_not_need_is_dropped(s):
    def build(f, x):
        f.FloorDiv(x, f.const(0))
        return x

    assert run_both(s.graph([s.call(define(s, "f", build), s.x)]), 3) == [3]


def test_each_function_has_one_user(s):
    negate = define(s, "negate", lambda f, x: f.Neg(x))
    attrs = {"then_branch": negate, "else_branch": negate, "Tout": INT}
    twice = define(s, "twice", lambda f, x: f.StatelessIf(x, x, **attrs))
    graph = s.graph([s.StatelessCase(s.x, s.call(twice, s.x), branches=(twice, twice), Tout=INT)])
    assert run_both(graph, 3) == [3]
    inlined = inline_calls(graph)
    used = [name for node in all_nodes(inlined) for name in node.function_names()]
    assert sorted(used) == sorted(inlined.functions)
    assert [len(all_nodes(inlined, op)) for op in ("If", "Case", "Neg")] == [3, 1, 6]


def test_unused_outputs_of_a_branch_are_not_computed(s):
    f = s.inner()
    x = f.arg()
    function = f.define("f", [f.Square(x), f.Neg(x)])
    node = s.If(s.x, s.x, then_branch=function, else_branch=function, Tout=INT * 2)
    graph = s.graph([s.Abs(Output(node.node, 1)), Output(node.node, 1)])
    assert run_both(graph, 3) == [3, -3]
    assert not all_nodes(inline_calls(graph), "Square")


def test_only_the_loop_variables_that_matter_are_updated(s):
    test, turn = s.inner(), s.inner()
    count, total, step, unused = (turn.arg() for _ in range(4))
    updates = [turn.Sub(count, turn.const(1)), turn.AddV2(total, step), turn.Mul(step, count)]
    loop = s.While(
        *[s.x] * 4,
        cond=test.define("test", [test.arg() for _ in range(4)][:1]),
        body=turn.define("turn", [*updates, turn.Square(unused)]),
    )
    graph = s.graph([Output(loop.node, 1)])
    assert run_both(graph, 3) == [3 + 3 + 9 + 18]
    assert not all_nodes(inline_calls(graph), "Square")


def tower(s, height, calls_a_level):
    function = define(s, "f0", lambda f, x: f.Neg(x))
    for level in range(1, height):
        f = s.inner()
        value = f.arg()
        for _ in range(calls_a_level):
            value = f.call(function, value)
        function = f.define(f"f{level}", [value])
    return s.graph([s.call(function, s.x)])


def test_nesting_limit(s):
    assert run_both(tower(s, MAX_NESTING, 1), 3) == [-3]
    for height in (MAX_NESTING + 1, 2000):
        with pytest.raises(errors.UnimplementedError, match=f"more than {MAX_NESTING} deep"):
            inline_calls(tower(s, height, 1))


def test_exponential_growth_is_refused(s):
    with pytest.raises(errors.ResourceExhaustedError, match="more than 2,000,000 nodes"):
        inline_calls(tower(s, 40, 2))


def test_recursion_is_refused(s):
    define(s, "f", lambda f, x: f.PartitionedCall(x, f=FunctionRef("g"), Tout=INT))
    g = define(s, "g", lambda f, x: f.call(FunctionRef("f"), x))
    with pytest.raises(errors.UnimplementedError, match="Recursion"):
        inline_calls(s.graph([s.call(g, s.x)]))


F = FunctionRef("f")


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "error"),
    [
        ("PartitionedCall", 1, {"f": FunctionRef("absent"), "Tout": INT}, errors.NotFoundError),
        ("PartitionedCall", 2, {"f": F, "Tout": INT}, errors.InvalidArgumentError),
        ("PartitionedCall", 1, {"f": F, "Tout": (dtypes.BOOL,)}, errors.InvalidArgumentError),
        ("PartitionedCall", 1, {"f": "f", "Tout": INT}, errors.InvalidArgumentError),
        ("If", 2, {"then_branch": F, "Tout": INT}, errors.InvalidArgumentError),
        ("Case", 2, {"branches": (), "Tout": INT}, errors.InvalidArgumentError),
        ("While", 2, {"cond": F, "body": F}, errors.InvalidArgumentError),
    ],
)
def test_a_bad_call_is_refused_by_name(s, op, inputs, attrs, error):
    define(s, "f", lambda f, x: f.Neg(x))
    with pytest.raises(error, match="culprit"):
        inline_calls(s.graph([s.add(op, *[s.x] * inputs, name="culprit", **attrs)]))
