"""Random programs give what the plain interpreter gives, however they are planned and placed."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import zrt
from tests.analysis.interpreter import Interpreter
from tests.analysis.random_programs import FEEDS, damaged, random_program, random_tangle
from tests.analysis.sketch import all_nodes, lowered
from zrt.analysis.control_flow.frames import FRAME_OPS
from zrt.analysis.graphdef.exporting import export_graph
from zrt.analysis.report.races import find_races
from zrt.kernels.context import Context, Scope, Store
from zrt.worker.compile.program import Program
from zrt.worker.frames import Frame

EFFECTS = ["Assign", "AssignAdd", "AssignVariableOp", "AssignAddVariableOp"]
RANDOMS = st.randoms(use_true_random=True)


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, phases=[Phase.generate])


def random_feeds(random):
    return [np.int32(random.randint(-20, 20)) for _ in range(FEEDS)]


@pytest.mark.slow
@examples(40)
@given(RANDOMS)
def test_the_passes_keep_results_and_effects(random):
    graph, feeds = random_program(random), random_feeds(random)
    before, after = Interpreter(), Interpreter()
    assert after.run(lowered(graph), feeds) == before.run(graph, feeds)
    assert [after.ran[op] for op in EFFECTS] == [before.ran[op] for op in EFFECTS]
    assert find_races(graph) == []


def outcome(run, *args):
    try:
        return run(*args)
    except zrt.errors.InvalidArgumentError:
        return "dead"


@pytest.mark.slow
@examples(300)
@given(RANDOMS)
def test_the_passes_keep_what_a_tangle_of_switches_does(random):
    graph = random_tangle(random)
    rewritten = lowered(graph)
    for feeds in (random_feeds(random) for _ in range(4)):
        expected = outcome(Interpreter().run, graph, feeds)
        assert outcome(Interpreter().run, rewritten, feeds) == expected


@examples(60)
@given(RANDOMS)
def test_damaged_control_flow_is_rewritten_or_refused_by_name(random):
    try:
        rewritten = lowered(damaged(random_program(random), random))
    except (zrt.errors.InvalidArgumentError, zrt.errors.UnimplementedError) as error:
        assert error.node in error.message
    else:
        assert not any(node.op in FRAME_OPS for node in all_nodes(rewritten))


@pytest.mark.slow
@pytest.mark.parametrize("generate", [random_program, random_tangle])
@examples(25)
@given(random=RANDOMS)
def test_placement_changes_no_result(shared_cluster, generate, random):
    graph = generate(random, [f"/task:{task}" for task in range(3)])
    wanted = [list(map(str, graph.main.results)), list(graph.main.targets)]
    zrt.Session.reset(shared_cluster.target)
    with zrt.Session(shared_cluster.target, export_graph(graph)) as session:
        for _ in range(3):
            feeds = random_feeds(random)
            feed_dict = {f"{arg}:0": feed for arg, feed in zip(graph.main.args, feeds, strict=True)}
            results = outcome(lambda f: session.run(wanted, f, timeout=60)[0], feed_dict)
            assert results == outcome(Interpreter().run, graph, feeds)


def run_in_this_thread(program, feeds):
    """`program` has no transfers, so all it needs of a step is a queue."""
    queue, results = [], []
    step = mock.MagicMock(context=Context(Scope(Store(), Store())))
    step.schedule = lambda node, work: queue.append(work)
    Frame(step, program.main, (), results.extend).start(feeds)
    for work in queue:
        work()
    return results


def check_generated_code(safe):
    @examples(20)
    @given(RANDOMS)
    def check(random):
        graph, feeds = random_program(random), random_feeds(random)
        results = run_in_this_thread(Program(lowered(graph), safe=safe), feeds)
        assert results == Interpreter().run(graph, feeds), "stale read"

    check()


def test_with_the_safety_cuts_no_read_is_stale():
    check_generated_code(safe=True)


def test_without_them_some_read_is():
    with pytest.raises(AssertionError, match="stale read"):
        check_generated_code(safe=False)
