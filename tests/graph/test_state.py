"""Variables and queues."""

import numpy as np
import pytest

import zrt
from zrt.framework import errors


def test_a_variable_is_read_where_it_is_used(session):
    v = zrt.Variable([1.0, 2.0])
    before = v * 1
    with zrt.control_dependencies([before]):
        update = v.assign_add(np.ones(2), read_value=False)
    with zrt.control_dependencies([update]):
        after = v * 1
    session.run(v.initializer)
    assert np.array_equal(session.run([before, after]), [[1, 2], [2, 3]])
    assert session.run(v.assign_sub([2, 2])).tolist() == [0, 1]
    assert session.run(v).tolist() == [0, 1]


def test_variables_can_start_from_each_other(session):
    first = zrt.Variable(np.arange(3))
    second = zrt.Variable(first * 2 + 1)
    third = zrt.Variable(lambda: second + first)
    copy = zrt.Variable(third)
    session.run(zrt.global_variables_initializer())
    assert session.run(copy).tolist() == [1, 4, 7]
    session.run(first.assign([5, 5, 5]))
    session.run(second.initializer)
    assert session.run(second).tolist() == [11, 11, 11]


def test_an_initial_value_from_another_variable_keeps_its_checks(session):
    zrt.Variable(np.linalg.cholesky(zrt.Variable(np.ones((2, 2)))))
    with pytest.raises(errors.InvalidArgumentError, match="not positive definite"):
        session.run(zrt.global_variables_initializer())


def test_an_assignment_cannot_change_a_known_shape(session):
    v, value = zrt.Variable([1, 2]), zrt.placeholder(np.int32)
    with pytest.raises(errors.InvalidArgumentError, match="not compatible with the expected shape"):
        session.run(v.assign(value), {value: [1, 2, 3]})


def test_group_runs_every_member(session):
    a, b = zrt.Variable(0), zrt.Variable(0)
    assert session.run(zrt.group(a.assign(1), [b.assign(2)])) is None
    assert session.run([a, b]) == [1, 2]


def test_updates_that_cannot_be_right_are_refused(graph):
    v = zrt.Variable([1, 2])
    with pytest.raises(errors.InvalidArgumentError, match="float64 was given where int32"):
        v.assign([0.5, 1])
    with pytest.raises(errors.InvalidArgumentError, match="do not match"):
        v.assign([1, 2, 3])
    with pytest.raises(TypeError, match="assign_add"):
        v += 1


def test_a_queue_keeps_order_until_it_is_closed_and_empty(session):
    queue = zrt.FIFOQueue(5, [np.int32, np.float32], shapes=[(), (2,)])
    session.run(queue.enqueue([1, [1, 1]]))
    session.run(queue.enqueue_many([[2, 3, 4], np.zeros((3, 2))]))
    assert session.run(queue.size()) == 4
    number, pair = session.run(queue.dequeue())
    assert (number, pair.tolist()) == (1, [1, 1])
    assert session.run(queue.dequeue_many(2)[0]).tolist() == [2, 3]
    session.run(queue.close())
    assert session.run(queue.dequeue_up_to(2)[0]).tolist() == [4]
    with pytest.raises(errors.OutOfRangeError, match="closed and has insufficient"):
        session.run(queue.dequeue())
