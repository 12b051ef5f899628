import ast
import re
from pathlib import Path

import numpy as np
import pytest

import zrt
from tests.cli.graphs import named, saved_as, write_double
from tests.formats import samples

HOSTILE = r"x\033]0;title\007\n\"]; evil [label=\"\\"


@pytest.fixture(autouse=True)
def no_processes(monkeypatch):
    monkeypatch.delattr("subprocess.Popen")


def test_the_overview_has_inputs_outputs_counts_and_unsupported_ops(command):
    Path("g.pbtxt").write_text("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
        node { name: "p" op: "Placeholder" attr { key: "dtype" value { type: DT_BOOL } } }
        node { name: "switch" op: "Switch" input: ["x", "p"] }
        node { name: "pivot" op: "Identity" input: "switch:1" }
        node { name: "a" op: "Neg" input: "switch:0" }
        node { name: "b" op: "Neg" input: "switch:1" }
        node { name: "y" op: "Merge" input: ["a", "b"] }
        node { name: "z" op: "Mystery" input: "x" }
    """)
    status, out, _ = command("inspect", "g.pbtxt")
    assert status == 0
    assert "Inputs:\n  x: int32, shape unknown\n  p: bool, shape unknown\n" in out
    assert "Outputs:\n  y: int32\n  z: unknown dtype\nOps (8 nodes):\n  Neg: 2\n" in out
    assert "Unsupported ops:\n  Mystery: 'z'\n" in out


def test_a_saved_model_shows_its_signatures_and_plan(command):
    samples.write_saved_model(Path("model"), samples.meta_graph())
    out = command("inspect", "model").out
    assert "Signature serving_default:\n  input x: float32" in out
    assert out.endswith("Races in grow: none\nRaces in serving_default: none\n")
    assert "Mul(" in command("inspect", "model", "--plan").out


@pytest.mark.parametrize("ordered", [False, True])
def test_races_are_reported_by_node_name(command, ordered):
    with saved_as("g.pb"):
        variable = zrt.Variable(1.0, name="v")
        bump = variable.assign_add(1.0, name="bump", read_value=False)
        with zrt.control_dependencies([bump] * ordered):
            zrt.raw_ops.ReadVariableOp(resource=variable, dtype=np.float32, name="peek")
        zrt.global_variables_initializer()
    races = command("inspect", "g.pb").out.partition("Races")[2].splitlines()
    if ordered:
        assert races[0].endswith("none")
    else:
        assert races[1:] == ["  'bump' writes variable 'v' and 'peek' reads it, in no fixed order."]
    assert command("inspect", "g.pb", "--fetch", "peek").out.endswith("Races: none\n")


def test_the_plan_can_be_shown_after_every_pass(command):
    def body(n):
        with zrt.device("/task:1"):
            return n + 1

    with saved_as("g.pb"):
        limit = zrt.placeholder(np.int64, (), name="limit")
        with zrt.device("/task:0"):
            named("y", zrt.while_loop(lambda n: n < limit, body, [0]))
    passes = command("inspect", "g.pb", "--after", "none").err.split("order: ")[1].strip(".\n")
    assert "functionalize-conds" in passes
    for name in passes.split(", "):
        text = command("inspect", "g.pb", "--after", name).out
        assert "= While(" in text
        assert ("= _Send(" in text) == (name in ("partition", "segments"))
        assert ("segment 0" in text) == (name == "segments")
        assert command("inspect", "g.pb", "--after", name, "--format", "dot").status == 0
    code = command("inspect", "g.pb", "--format", "python").out
    assert any(isinstance(statement, ast.FunctionDef) for statement in ast.parse(code).body)


@pytest.mark.parametrize("after", ["prune", "segments"])
def test_the_picture_has_a_box_for_each_worker_and_marks_the_transfer(command, after):
    write_double()
    dot = command("inspect", "double.pb", "--format", "dot", "--after", after).out
    assert re.findall(r'label="/job:localhost/replica:0/(task:\d)"', dot) == ["task:0", "task:1"]
    assert dot.count('label="transfer"') == 1


@pytest.mark.parametrize(
    "options", ["inspect", "inspect --after place", "inspect --after place --format dot", "run"]
)
def test_text_from_a_model_is_escaped(command, options):
    Path("g.pbtxt").write_text(
        f'node {{ name: "y" op: "{HOSTILE}" attr {{ key: "k" value {{ s: "{HOSTILE}" }} }} }}'
    )
    _, out, err = command(*options.split(), "g.pbtxt")
    assert r"x1b]0;title" in out + err
    assert (out + err).replace("\n", "").isprintable()
    if options.endswith("dot"):
        assert "evil" not in re.sub(r'"(?:[^"\\]|\\.)*"', "", out)
