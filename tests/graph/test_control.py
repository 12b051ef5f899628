from collections import namedtuple

import numpy as np
import pytest

import zrt
from zrt.framework import errors

Pair = namedtuple("Pair", "low high")


def test_cond_gives_nested_results_from_captured_tensors(session):
    x, y = zrt.placeholder(np.float32), zrt.placeholder(np.float32)
    result = zrt.cond(
        x < y, lambda: {"pair": Pair(x, y), "n": 1}, lambda: {"n": x * 2, "pair": Pair(y, x)}
    )
    assert result["n"].dtype == np.float32
    assert session.run(result, {x: 1, y: 2}) == {"pair": Pair(1, 2), "n": 1}
    assert session.run(result, {x: 5, y: 2}) == {"pair": Pair(2, 5), "n": 10}


@pytest.mark.parametrize(("flag", "expected"), [([1], 11), ([0], 20)])
def test_only_the_taken_branch_has_effects_and_they_keep_their_order(session, flag, expected):
    v, pred = zrt.Variable(0), zrt.placeholder(int)

    def steps(start, extra):
        v.assign(start)
        v.assign_add(extra)

    operation = zrt.cond(pred, lambda: steps(10, 1), lambda: steps(18, 2))
    assert session.run(operation, {pred: flag}) is None
    assert session.run(v) == expected


def test_a_branch_waits_for_an_outer_control_dependency(session):
    v = zrt.Variable(0)
    write = v.assign(3)

    def after_write():
        with zrt.control_dependencies([write]):
            return v + 1

    result = zrt.cond(True, lambda: zrt.cond(True, after_write, lambda: 0), lambda: 0)
    assert session.run(result) == 4


def test_nested_loops_and_conds_across_workers(session):
    start = zrt.placeholder(np.int64, ())

    def halve_or_triple(n, steps):
        with zrt.device("/task:1"):
            return zrt.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    def add_steps(n, total):
        return n + 1, total + zrt.while_loop(lambda m, _: m != 1, halve_or_triple, [n, 0])[1]

    with zrt.device("/task:0"):
        _, total = zrt.while_loop(lambda n, _: n <= start + 1, add_steps, [start, 0])
    assert session.run(total, {start: 6}) == 8 + 16


def test_a_loop_rereads_variables_and_keeps_effects_that_no_result_needs(session):
    queue, made = zrt.FIFOQueue(10, np.int32), []
    counter = zrt.Variable(0)

    def body(i):
        made.append(zrt.Variable(2))
        counter.assign_add(made[-1])
        queue.enqueue(counter)
        return i + 1

    count = zrt.while_loop(lambda i: counter < 6, body, [0])
    session.run(zrt.global_variables_initializer())
    assert session.run(count) == 3
    assert [session.run(queue.dequeue()) for _ in range(3)] == [2, 4, 6]


def test_loop_variables_may_grow_and_python_numbers_take_a_dtype(session):
    x = zrt.placeholder(np.float32, (3,))

    def body(i, state):
        return i + 1, {"sum": state["sum"] + x[i], "seen": np.append(state["seen"], len(x) - i)}

    _, last = zrt.while_loop(lambda i, _: i < 3, body, (0, {"sum": 0, "seen": np.zeros(0, int)}))
    assert last["sum"].dtype == np.float32 and last["seen"].get_shape() == (None,)
    result = session.run(last, {x: [1, 2, 4]})
    assert (result["sum"], result["seen"].tolist()) == (7, [3, 2, 1])


@pytest.mark.parametrize(("limit", "expected"), [(0, 1), (3, 8), (50, 128)])
def test_maximum_iterations(session, limit, expected):
    result = zrt.while_loop(lambda x: x < 100, lambda x: x * 2, [1], maximum_iterations=limit)
    assert session.run(result) == expected


def leak():
    inner = []
    zrt.cond(True, lambda: inner.append(zrt.constant(1)), lambda: None)
    return inner[0] + 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: zrt.cond(True, lambda: (1, 2), lambda: 1), "differ in structure"),
        (lambda: zrt.cond(True, lambda: 1, lambda: None), "only one"),
        (lambda: zrt.cond(True, lambda: np.int8(1), lambda: np.int16(1)), "int8 and int16"),
        (lambda: zrt.cond([True, False], lambda: 1, lambda: 2), "must be one value"),
        (lambda: zrt.cond(True, 1, 2), "must be functions"),
        (lambda: zrt.while_loop(lambda a, b: a < b, lambda a, b: a, [0, 1]), "differ in structure"),
        (lambda: zrt.while_loop(lambda a: a < 1, lambda a: a / 2, [np.int8(1)]), "differ in dtype"),
        (leak, "made inside a cond"),
    ],
)
def test_mistakes(graph, mistake, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        mistake()
    assert zrt.constant(1, name="after").name == "after:0"
