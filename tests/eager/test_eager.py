import gc
import threading

import numpy as np
import pytest

import zrt
from zrt import errors
from zrt.eager import executor, runner
from zrt.transport.shm import memory

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
SQUARE = np.float32([[1, 2], [3, 4]])
MISMATCH = r"In\[0\] mismatch In\[1\] shape: 2 vs. 3: \[2,2\] \[3,2\]"
LARGE = 1 << 18


@pytest.fixture(params=[False, True], ids=["synchronous", "asynchronous"])
def context(cluster, request):
    with zrt.eager.Context(cluster.target, asynchronous=request.param) as context:
        yield context


@pytest.fixture
def queued(cluster):
    with zrt.eager.Context(cluster.target, asynchronous=True) as context:
        yield context


def value(context, *call, **attrs):
    [handle] = context.execute(*call, **attrs)
    return handle.numpy()


def new_queue(context, **attrs):
    return context.execute("FIFOQueueV2", [], component_types=[np.int32], **attrs)[0]


def dequeue(context, queue):
    return context.execute("QueueDequeueV2", [queue], component_types=[np.int32])[0]


def test_a_synchronous_failure_is_raised_at_once_and_does_not_last(cluster):
    with zrt.eager.Context(cluster.target) as context:
        square, tall = context.constant(SQUARE), context.constant(np.ones((3, 2)))
        with pytest.raises(errors.InvalidArgumentError, match=MISMATCH):
            context.execute("MatMul", [square, tall], CPU)
        assert value(context, "MatMul", [square, square], CPU).tolist() == [[7, 10], [15, 22]]


def test_an_asynchronous_failure_lasts_until_it_is_cleared(queued):
    square, tall = queued.constant(SQUARE), queued.constant(np.ones((3, 2)))
    [failed] = queued.execute("MatMul", [square, tall], CPU)
    for attempt in (
        failed.numpy,
        lambda: queued.execute("MatMul", [square, square], CPU),
        queued.executor.wait,
    ):
        with pytest.raises(errors.InvalidArgumentError, match=MISMATCH):
            attempt()
    queued.executor.clear_error()
    queued.executor.wait()
    assert value(queued, "MatMul", [square, square], CPU).tolist() == [[7, 10], [15, 22]]
    with pytest.raises(errors.InvalidArgumentError, match=MISMATCH):
        value(queued, "Neg", [failed])


def test_a_failure_fails_the_queued_ops_of_its_own_thread_only(queued):
    queue = new_queue(queued)
    waiting = dequeue(queued, queue)
    queued.execute("Error", [waiting], message="boom")
    [behind] = queued.execute("Neg", [queued.constant(1)])
    assert "pending" in repr(behind)
    seen = []

    def elsewhere():
        queued.execute("QueueEnqueueV2", [queue, [5]])
        with pytest.raises(errors.InternalError, match="boom"):
            behind.numpy()
        seen.append(value(queued, "Neg", [waiting]))

    thread = threading.Thread(target=elsewhere)
    thread.start()
    thread.join()
    assert seen == [-5]


def test_dtypes_that_differ_are_the_error_when_the_shapes_fit(context):
    operands = [context.constant(np.int32([4])), context.constant(np.float32([0.5]))]
    with pytest.raises(errors.InvalidArgumentError, match=r"^Div: Input 1 has type float32"):
        value(context, "Div", operands)


def test_list_inputs_attrs_and_plain_values(context):
    x = context.constant(SQUARE)
    assert value(context, "ConcatV2", [[x, x], 1]).shape == (2, 4)
    assert value(context, "ConcatV2", [x, x, x, 0]).shape == (6, 2)
    assert value(context, "AddN", [x, x]).tolist() == (2 * SQUARE).tolist()
    assert value(context, "Mul", [2, x]).dtype == np.float32
    assert value(context, "Shape", [x], out_type=np.int64).dtype == np.int64
    assert value(context, "Squeeze", [np.ones((1, 2, 1))], axis=[0]).shape == (2, 1)
    assert value(context, "StringJoin", [["a", b"b\0"]], separator="-").item() == b"a-b\0"
    assert value(context, "Const", [], value=[1, 2], dtype=np.int8).dtype == np.int8
    assert [h.shape for h in context.execute("Split", [0, x], num_split=2)] == [(1, 2), (1, 2)]
    assert [h.dtype for h in context.execute("IdentityN", [[x, 1]])] == [np.float32, np.int32]
    assert context.execute("NoOp", []) == []


@pytest.mark.parametrize(
    ("call", "attrs", "kind", "text"),
    [
        (("Matmul", []), {}, errors.NotFoundError, "MatMul"),
        (("Neg", [1, 2]), {}, errors.InvalidArgumentError, "takes 1 inputs"),
        (("Neg", SQUARE), {}, errors.InvalidArgumentError, "must be a list"),
        (("Neg", [[[1], [2, 3]]]), {}, errors.InvalidArgumentError, "Neg"),
        (("Cast", [1]), {}, errors.InvalidArgumentError, "DstT"),
        (("Sum", [1, 0]), {"keepdims": True}, errors.InvalidArgumentError, "keep_dims"),
        (("Neg", [1], "/task:9"), {}, errors.InvalidArgumentError, "no device matches"),
        (("Neg", [1], "task 1"), {}, errors.InvalidArgumentError, "Malformed"),
        (("Switch", [1, True]), {}, errors.UnimplementedError, "needs a graph"),
        (("OptionalNone", []), {}, errors.UnimplementedError, "needs a graph"),
    ],
)
def test_a_malformed_call_fails_at_once_and_leaves_no_error(context, call, attrs, kind, text):
    with pytest.raises(kind, match=text):
        context.execute(*call, **attrs)
    assert value(context, "Neg", [1]) == -1


@pytest.mark.parametrize("size", [4, LARGE])
def test_a_handle_never_changes(context, size):
    array = np.ones(size)
    constant = context.constant(array)
    [result] = context.execute("Identity", [array])
    array[:] = 2
    for handle in (constant, result):
        handle.numpy()[:] = 3
        assert not np.asarray(handle).flags.writeable
        assert handle.numpy().max() == 1


def test_a_large_handle_moves_between_workers_and_into_sessions_with_no_copy(cluster, context):
    [filled] = context.execute("Fill", [[LARGE], 1.5], "/task:1")
    [moved] = context.execute("Identity", [filled], "/task:2/cpu:1")
    [follower] = context.execute("Neg", [moved])
    assert follower.device == moved.device == "/job:localhost/replica:0/task:2/device:CPU:1"
    assert np.shares_memory(np.asarray(filled), np.asarray(moved))

    with zrt.Graph().as_default() as graph:
        x = zrt.placeholder(np.float32)
        total = x.sum()
    options, metadata = zrt.RunOptions(trace_level=zrt.RunOptions.FULL_TRACE), zrt.RunMetadata()
    with zrt.Session(cluster.target, graph) as session:
        assert session.run(total, {x: moved}, options, metadata) == 1.5 * LARGE
    stats = [node for device in metadata.step_stats.dev_stats for node in device.node_stats]
    assert [node.transfer.copies for node in stats if node.transfer.bytes == 4 * LARGE] == [0]


def test_dropped_handles_are_freed():
    with (
        zrt.LocalCluster(1, memory_limit=64 << 20) as cluster,
        zrt.eager.Context(cluster.target) as context,
    ):
        before = len(memory.current().mappings)
        for _ in range(20):
            [filled] = context.execute("Fill", [[4 << 20], 1.0])
            [variable] = context.execute("VarHandleOp", [], dtype=np.float32, shape=None)
            context.execute("AssignVariableOp", [variable, filled])
            assert len(memory.current().mappings) > before
        del filled
        assert len(memory.current().mappings) <= before


def test_variables_keep_their_values_while_old_plans_are_dropped(context, monkeypatch):
    monkeypatch.setattr(runner, "MAX_KINDS_OF_CALL", 3)
    first, second = (
        context.execute("VarHandleOp", [], "/task:1", dtype=np.float32, shape=[])[0]
        for _ in range(2)
    )
    queue = new_queue(context)
    context.execute("QueueEnqueueV2", [queue, [7]])
    context.execute("AssignVariableOp", [first, 0.0])
    context.execute("AssignVariableOp", [second, -1.0])
    for alpha in range(10):
        [step] = context.execute("LeakyRelu", [-1.0], alpha=alpha)
        context.execute("AssignSubVariableOp", [first, step], "/task:0")
    assert value(context, "ReadVariableOp", [first], dtype=np.float32) == 45
    assert value(context, "ReadVariableOp", [second], dtype=np.float32) == -1
    assert dequeue(context, queue).numpy() == 7
    assert len(context._runner._callables) <= 3
    with pytest.raises(errors.InvalidArgumentError, match="ReadVariableOp"):
        first.numpy()
    with pytest.raises(errors.InvalidArgumentError, match="ReadVariableOp"):
        context.execute("Neg", [first])


def test_a_named_variable_is_the_one_that_sessions_see(cluster, context):
    with zrt.Graph().as_default() as graph:
        variable = zrt.Variable(2.5, name="v")
    with zrt.Session(cluster.target, graph) as session:
        session.run(variable.initializer)
    [handle] = context.execute("VarHandleOp", [], dtype=np.float32, shape=[], shared_name="v")
    assert value(context, "ReadVariableOp", [handle], dtype=np.float32) == 2.5


def test_closing_cancels_pending_ops_and_keeps_ready_values():
    with zrt.eager.Context(asynchronous=True) as context:
        [ready] = context.execute("Fill", [[LARGE], 2], "/task:1")
        context.executor.wait()
        stuck = dequeue(context, new_queue(context))
    with pytest.raises(errors.CancelledError, match="closed"):
        stuck.numpy()
    with pytest.raises(errors.FailedPreconditionError, match="closed"):
        context.execute("Neg", [ready])
    assert ready.numpy().sum() == 2 * LARGE


@pytest.mark.slow
def test_many_ops_leave_no_objects_behind(context):
    def objects_after(count):
        total = context.constant(0)
        for _ in range(count):
            [total] = context.execute("AddV2", [total, 1])
            assert len(context.executor._pending) <= executor.MAX_PENDING_OPS
        assert total.numpy() == count
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(10)
    assert objects_after(2000) - before < 500
