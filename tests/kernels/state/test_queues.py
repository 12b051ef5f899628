import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.kernels.state.steps import Step, make_node
from zrt.framework import dtypes, errors
from zrt.framework.dtypes import INT32
from zrt.framework.shapes import Shape
from zrt.kernels.context import Context, StepAbortedError
from zrt.kernels.state.resources import lasting_key

TYPES = {"component_types": (INT32,)}
SCALARS = {**TYPES, "shapes": (Shape(()),)}


class WatchedContext(Context):
    """Tells when a queue op has joined its line: it checks for an abort there, under the lock."""

    def __init__(self, scope):
        super().__init__(scope)
        self.in_line = threading.Event()

    def check(self):
        self.in_line.set()
        super().check()


@pytest.fixture
def step():
    return Step()


@pytest.fixture
def start(step):
    """Runs an op in a step of its own, and gives its future and context once it is in line."""
    contexts = []

    def run(op, *inputs, **attrs):
        other = step.next_step()
        other.context = WatchedContext(step.scope)
        contexts.append(other.context)
        future = pool.submit(getattr(other, op), *inputs, **attrs)
        assert other.context.in_line.wait(10)
        return future, other.context

    with ThreadPoolExecutor(8) as pool:
        yield run
        for context in contexts:
            context.abort()


def test_consumers_are_served_in_the_order_they_came(step, start):
    q = step.FIFOQueueV2(**SCALARS)
    waiting = [start("QueueDequeueManyV2", q, n, **TYPES)[0] for n in (3, 1, 2)]
    for value in range(6):
        step.QueueEnqueueV2(q, value)
    assert [each.result(10).tolist() for each in waiting] == [[0, 1, 2], [3], [4, 5]]


def test_batch_may_be_larger_than_the_capacity(step, start):
    q = step.FIFOQueueV2(**SCALARS, capacity=2)
    first, _ = start("QueueEnqueueManyV2", q, [0, 1, 2, 3])
    second, _ = start("QueueEnqueueV2", q, 4)
    assert step.QueueSizeV2(q) == 2
    assert_array_equal(step.QueueDequeueManyV2(q, 5, **TYPES), range(5))
    assert first.result(10) == second.result(10) == []


def test_aborted_dequeue_consumes_nothing_and_lets_the_next_one_go(step, start):
    q = step.FIFOQueueV2(**SCALARS)
    step.QueueEnqueueManyV2(q, [7, 8])
    greedy, context = start("QueueDequeueManyV2", q, 3, **TYPES)
    modest, _ = start("QueueDequeueManyV2", q, 2, **TYPES)
    context.abort()
    assert isinstance(greedy.exception(10), StepAbortedError)
    assert_array_equal(modest.result(10), [7, 8])


@pytest.mark.parametrize(("cancel", "left"), [(False, [1, 2]), (True, [1])])
def test_closing_cancels_pending_enqueues_only_on_request(step, start, cancel, left):
    q = step.FIFOQueue(**SCALARS, capacity=1)
    step.QueueEnqueue(q, 1)
    pending, _ = start("QueueEnqueue", q, 2)
    step.QueueClose(q, cancel_pending_enqueues=cancel)
    assert step.QueueIsClosed(q)
    with pytest.raises(errors.CancelledError, match="is closed"):
        step.QueueEnqueue(q, 3)
    with pytest.raises(errors.OutOfRangeError, match="insufficient elements"):
        step.QueueDequeueMany(q, 5, **TYPES)
    assert_array_equal(step.QueueDequeueUpTo(q, 5, **TYPES), left)
    assert isinstance(pending.exception(10), errors.CancelledError) == cancel


def test_closing_ends_every_wait(step, start):
    q = step.FIFOQueueV2(**TYPES)
    waiting = [start("QueueDequeueV2", q, **TYPES)[0] for _ in range(3)]
    step.QueueCloseV2(q)
    assert all(isinstance(each.exception(10), errors.OutOfRangeError) for each in waiting)


def test_dropping_cancels_every_wait(step, start):
    q = step.FIFOQueueV2(**TYPES)
    waiting = [start("QueueDequeueV2", q, **TYPES)[0] for _ in range(3)]
    step.scope.session.clear()
    assert all(type(each.exception(10)) is errors.CancelledError for each in waiting)


def test_many_threads_pass_each_element_once(step):
    q = step.FIFOQueueV2(**SCALARS, capacity=3)
    received = queue.SimpleQueue()

    def work(index):
        for value in range(index // 2, 400, 4):
            if index % 2:
                step.QueueEnqueueV2(q, value)
            else:
                received.put(step.QueueDequeueV2(q, **TYPES))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert sorted(received.get_nowait() for _ in range(400)) == list(range(400))


def test_only_a_shared_queue_outlives_its_session(step):
    for name, size in (("", 0), ("shared", 1)):
        step.QueueEnqueueV2(step.FIFOQueueV2(**TYPES, shared_name=name), 1)
        later = step.next_session()
        assert later.QueueSizeV2(later.FIFOQueueV2(**TYPES, shared_name=name)) == size
    with pytest.raises(errors.InvalidArgumentError, match="exists already"):
        step.FIFOQueueV2(**TYPES, shared_name="shared", capacity=5)


def test_lost_queue_does_not_start_empty(step):
    step.scope.session.lost[lasting_key(make_node("FIFOQueueV2", [], **TYPES))] = "SIGSEGV"
    with pytest.raises(errors.FailedPreconditionError, match="SIGSEGV"):
        step.QueueEnqueueV2(step.FIFOQueueV2(**TYPES), 1)


def test_queue_keeps_no_view_of_a_batch(step):
    q = step.FIFOQueueV2(**TYPES)
    batch = np.zeros((10, 4), np.int32)
    step.QueueEnqueueManyV2(q, batch)
    assert not np.shares_memory(step.QueueDequeueV2(q, **TYPES), batch)


def test_padding_queue_pads_to_the_longest(step):
    q = step.PaddingFIFOQueueV2(**TYPES, shapes=(Shape((-1,)),))
    step.QueueEnqueueV2(q, [1])
    step.QueueEnqueueV2(q, [2, 3])
    assert_array_equal(step.QueueDequeueManyV2(q, 2, **TYPES), [[1, 0], [2, 3]])


def test_shuffle_queue_keeps_its_reserve_until_it_is_closed(step, start):
    q = step.RandomShuffleQueueV2(**SCALARS, min_after_dequeue=5, seed=1)
    step.QueueEnqueueManyV2(q, list(range(20)))
    everything, _ = start("QueueDequeueManyV2", q, 20, **TYPES)
    assert not everything.done()
    step.QueueCloseV2(q)
    order = everything.result(10).tolist()
    assert order != sorted(order) == list(range(20))


@pytest.mark.parametrize(("element", "text"), [(1.0, "holds .int32."), ([1], "have shape")])
def test_element_of_another_type_or_shape_is_refused(step, element, text):
    with pytest.raises(errors.InvalidArgumentError, match=text):
        step.QueueEnqueueV2(step.FIFOQueueV2(**SCALARS), element)


def test_a_priority_queue_gives_the_least_first():
    step = Step()
    queue = step.PriorityQueueV2(component_types=(dtypes.STRING,), shapes=(Shape(()),))
    step.QueueEnqueueManyV2(queue, np.array([3, 1, 2], np.int64), [b"c", b"a", b"b"])
    _, letters = step.QueueDequeueManyV2(queue, 3, component_types=(dtypes.INT64, dtypes.STRING))
    assert letters.tolist() == [b"a", b"b", b"c"]
