"""Steps whose share on a worker is a straight line."""

import numpy as np
import pytest

import zrt
from tests.analysis.test_planner import plan
from tests.graph_defs import device, node, placeholder
from zrt.worker.compile.program import Program
from zrt.worker.line import line_of

PATIENCE = 20


def on(task):
    return zrt.device(f"/task:{task}")


def last_workers_line(*nodes):
    sources = [node(f"from{task}", "Neg", "x", device=device(task)) for task in (0, 1)]
    fetches = [f"{last.name}:0" for last in nodes]
    made = plan([placeholder("x"), *sources, *nodes], fetches, feeds=["x:0"], optimize=False)
    return line_of(Program(made.partitions[max(made.partitions)].graph).main)


def test_work_that_needs_every_receive_is_a_line():
    line = last_workers_line(node("sum", "AddV2", "from0", "from1", device=device(2)))
    assert len(line.receives) == 2
    assert [unit.node.name for unit in line.units] == ["sum"]


def test_work_that_could_start_before_a_receive_is_not():
    apart = [node(f"neg{task}", "Neg", f"from{task}", device=device(2)) for task in (0, 1)]
    assert last_workers_line(*apart) is None


@pytest.mark.parametrize(
    "combine", [lambda f, *xs: f(*xs), lambda f, *xs: zrt.py_func(f, xs, "int32")]
)
def test_a_line_waits_for_all_its_inputs_and_names_the_missing_one(cluster, combine):
    with zrt.Graph().as_default() as graph, zrt.Session(cluster.target, graph) as session:
        x, y = zrt.placeholder(np.int32, ()), zrt.placeholder(np.int32, ())
        with on(0):
            early = -x
        with on(1):
            queue = zrt.FIFOQueue(1, [np.int32], shapes=[()])
            late, put = queue.dequeue(), queue.enqueue(np.int32(3))
        with on(2):
            total = combine(lambda a, b, c: np.stack([a, b, c]), early, late, y)
        step = session.make_callable(total, [x, y])
        future = step.submit(1, 5)
        session.run(put)
        assert future.result(PATIENCE).tolist() == [-1, 3, 5]
        with pytest.raises(
            zrt.errors.DeadlineExceededError, match=f"waiting for '{late.op.name}"
        ) as caught:
            step(1, 5, timeout=0.3)
        assert early.op.name not in caught.value.message
