import pytest

from tests.analysis.sketch import Sketch
from zrt.analysis.report.races import MAX_RACES, Race, find_races
from zrt.framework import dtypes


@pytest.fixture
def s():
    s = Sketch()
    s.x, s.v = s.arg(), s.variable("v")
    return s


def test_an_unordered_read_and_write(s):
    write = s.AssignVariableOp(s.v, s.x, name="write")
    reads = [s.read(s.v, name="loose"), s.read(s.v, after=[write]), s.read(s.variable("other"))]
    (race,) = find_races(s.graph(reads))
    assert str(race) == "'write' writes variable 'v' and 'loose' reads it, in no fixed order."


def test_two_handles_to_one_variable(s):
    writes = [s.AssignVariableOp(v, s.x, name="write") for v in (s.v, s.variable("v"))]
    assert find_races(s.graph([], writes)) == [Race("v", "write", "write_1", True)]


def test_a_ref_is_read_by_its_consumer(s):
    ref = s.variable("ref", "VariableV2")
    graph = s.graph([s.Neg(ref)], [s.AssignAdd(ref, s.x)])
    assert find_races(graph) == [Race("ref", "AssignAdd", "Neg", False)]


def test_opposite_branches_do_not_race(s):
    sides = s.switch(s.x, s.Greater(s.x, s.x))
    assert find_races(s.graph([], [s.AssignVariableOp(s.v, side) for side in sides])) == []


def test_a_write_inside_a_loop(s):
    cond, body = s.inner(), s.inner()
    cond.arg(dtypes.RESOURCE)
    handle, count = body.arg(dtypes.RESOURCE), body.arg()
    write = body.AssignVariableOp(handle, count, name="write")
    loop = s.While(
        s.v,
        s.x,
        cond=cond.define("cond", [cond.arg()]),
        body=body.define("body", [handle, count], [write]),
    )
    assert find_races(s.graph([s.read(loop)])) == []
    graph = s.graph([s.read(s.v, name="read")], [loop])
    assert find_races(graph) == [Race("v", "write", "read", False)]


def test_a_long_chain_hides_no_race_and_invents_none(s):
    last = s.x
    for _ in range(5000):
        last = s.read(s.v, after=[s.AssignVariableOp(s.v, last)])
    assert find_races(s.graph([last])) == []
    assert len(find_races(s.graph([last, s.read(s.v)]))) == 1


def test_the_list_is_capped(s):
    writes = [s.AssignVariableOp(s.v, s.x) for _ in range(3 * MAX_RACES)]
    assert len(find_races(s.graph([], writes))) == MAX_RACES
