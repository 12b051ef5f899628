"""Threads, futures, pipelines and the freeing of plans."""

import asyncio
import itertools
import json
import os
from concurrent import futures

import numpy as np
import pytest

import zrt
from tests.graph_defs import eventually, loads, traced, transfers
from zrt import errors
from zrt.client.remote_session import MAX_CACHED_PLANS


@pytest.fixture
def session(cluster):
    with zrt.Graph().as_default() as graph, zrt.Session(cluster.target, graph) as session:
        yield session


def steps_in_flight(cluster):
    return sum(load.steps for load in loads(cluster.target))


def test_eight_threads_lose_no_update_and_see_only_their_own_results(session):
    with zrt.device("/task:0"):
        total = zrt.Variable(np.zeros(100_000, np.int64))
    x = zrt.placeholder(np.int64, ())
    with zrt.device("/task:1"):
        echo = x * 2
    add = total.assign_add(np.ones(100_000, np.int64), read_value=False)
    session.run(total.initializer)

    def work(thread):
        numbers = range(thread * 1000, thread * 1000 + 100)
        return [session.run([echo, add], {x: n})[0] for n in numbers] == [2 * n for n in numbers]

    with futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))
    assert (session.run(total) == 800).all()


def test_cancel_stops_a_dequeue_which_then_consumes_nothing(cluster, session):
    queue = zrt.FIFOQueue(2, [np.int32])
    take, put = queue.dequeue(), queue.enqueue([np.int32(7)])
    future = session.submit(take)
    eventually(lambda: steps_in_flight(cluster) == 1)
    assert future.cancel()
    assert futures.wait([future], timeout=30).done == {future}
    session.run(put)
    assert session.run(take) == 7


def test_many_waiting_steps_hold_up_nothing(session):
    queue = zrt.FIFOQueue(1, [np.int32])
    x = zrt.placeholder(np.int32, ())
    take, put = (
        session.make_callable(queue.dequeue()),
        session.make_callable(queue.enqueue([x]), [x]),
    )
    waiting = [take.submit() for _ in range(100)]
    for number in range(100):
        put(number)
    assert sorted(int(future.result()) for future in waiting) == list(range(100))


def test_a_dequeue_and_its_enqueue_share_a_step(session):
    queue = zrt.FIFOQueue(1, [np.int32])
    taken = queue.dequeue() + 1
    with zrt.device("/task:1"):
        offered = zrt.py_func(lambda: np.int32(4), [], np.int32)
    assert session.run([taken, queue.enqueue([offered])]) == [5, None]


def test_closing_a_session_cancels_its_steps(cluster, session):
    future = session.submit(zrt.FIFOQueue(1, [np.int32]).dequeue())
    session.close()
    with pytest.raises(errors.CancelledError, match="closed"):
        future.result()
    eventually(lambda: steps_in_flight(cluster) == 0)


def test_a_future_has_its_deadline_and_its_callback_may_run_steps(session):
    one = zrt.constant(1)
    future = session.submit(zrt.FIFOQueue(1, [np.int32]).dequeue(), timeout=0.5)
    chained = futures.Future()
    future.add_done_callback(lambda _: chained.set_result(session.run(one)))
    assert isinstance(future.exception(), errors.DeadlineExceededError)
    assert chained.result() == 1


def test_an_endless_loop_ends_at_its_deadline(cluster, session):
    def body(count):
        with zrt.device("/task:1"):
            return count * 1

    for step in (body, lambda count: count * 1):
        with pytest.raises(errors.DeadlineExceededError, match="did not finish within"):
            session.run(zrt.while_loop(lambda count: count < 1, step, [0]), timeout=0.3)
    eventually(lambda: steps_in_flight(cluster) == 0)


def test_futures_can_be_awaited(session):
    async def ask():
        return await asyncio.wrap_future(session.submit(zrt.constant(6) * 7))

    assert asyncio.run(ask()) == 42


def test_map_keeps_order_and_takes_few_items_ahead(session):
    x = zrt.placeholder(np.int64, ())
    source = itertools.count()
    squares = session.make_callable(x * x, [x]).map(source, in_flight=4)
    assert list(itertools.islice(squares, 50)) == [n * n for n in range(50)]
    assert next(source) <= 54


def test_map_gives_the_results_before_a_bad_item_and_shows_progress(session, capsys):
    x, y = zrt.placeholder(np.int64, ()), zrt.placeholder(np.int64, ())
    results = session.make_callable(x - y, [x, y]).map([(5, 1), (7, 2), (1, "a")], progress=True)
    assert [next(results), next(results)] == [4, 5]
    with pytest.raises(errors.InvalidArgumentError, match="Cannot feed"):
        next(results)
    assert "/3" in capsys.readouterr().err


def test_the_plan_cache_is_bounded_and_goes_with_the_session(cluster, session):
    def plans():
        return sum(load.plans for load in loads(cluster.target))

    kept = session.make_callable(zrt.constant(-1))
    for tensor in [zrt.constant(n) for n in range(MAX_CACHED_PLANS + 20)]:
        session.run(tensor)
    eventually(lambda: plans() == MAX_CACHED_PLANS + 1)
    assert kept() == -1
    session.close()
    eventually(lambda: plans() == 0)


def test_independent_functions_go_to_different_workers_and_chains_stay(session):
    def pid(*_):
        return np.int64(os.getpid())

    first, second = (zrt.py_func(pid, [], np.int64) for _ in range(2))
    after = zrt.py_func(pid, [second + 1], np.int64)
    first, second, after = session.run([first, second, after])
    assert first != second == after


def test_many_workers_read_one_variable_with_no_copy(session):
    with zrt.device("/task:0"):
        weights = zrt.Variable(zrt.raw_ops.Fill(dims=[1 << 20], value=np.float32(1)))
        value = weights.read_value()
    sums = []
    for task in (1, 2):
        with zrt.device(f"/task:{task}"):
            sums.append(value.sum())
    session.run(weights.initializer)
    results, stats = traced(session, sums)
    [sent] = [transfer for transfer in transfers(stats) if transfer.bytes == 4 << 20]
    assert results == [1 << 20] * 2
    assert sorted(task[-1] for task in sent.to.split(", ")) == ["1", "2"]
    assert sent.copies == (0 if zrt.transport.shm.memory.has_allocator() else 1)


def test_a_trace_is_written_for_perfetto(session, tmp_path):
    x = zrt.placeholder(np.float32, name="x")
    metadata = zrt.RunMetadata()
    with pytest.raises(errors.InvalidArgumentError, match="FULL_TRACE"):
        zrt.write_trace(metadata, tmp_path / "trace.json")
    options = zrt.RunOptions(trace_level=zrt.RunOptions.FULL_TRACE)
    session.run(zrt.raw_ops.Neg(x=x, name="y"), {x: [1, 2]}, options, metadata)
    zrt.write_trace(metadata, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [(event["cat"], event["name"]) for event in events if event["ph"] == "X"]
    assert sorted(spans) == [("op", "y"), ("transfer", "x:0"), ("transfer", "y:0")]


class Recorder:
    def __init__(self):
        self.seen = []

    def __call__(self, item):
        self.seen.append(int(item))
        return np.array(self.seen)


def overtaken(directory):
    """A stage with no state, in which item 0 leaves only after item 2 has come through."""
    fifo = str(directory / "overtake")
    os.mkfifo(fifo)

    def stage(item):
        if item in (0, 2):
            os.close(os.open(fifo, os.O_WRONLY if item else os.O_RDONLY))
        return item

    return stage


@pytest.mark.parametrize("task", [0, 1])
def test_map_calls_a_function_with_state_in_item_order(session, tmp_path, task):
    item = zrt.placeholder(np.int64)
    with zrt.device("/task:0"):
        shuffled = zrt.py_func(overtaken(tmp_path), [item], np.int64, concurrency=6)
    with zrt.device(f"/task:{task}"):
        seen = zrt.py_func(Recorder(), [shuffled], np.int64)
    *_, last = session.make_callable(seen, [item]).map(range(40), in_flight=6, timeout=60)
    assert last.tolist() == list(range(40))


def test_map_keeps_order_in_a_branch_that_some_items_skip_and_in_a_loop(session):
    item = zrt.placeholder(np.int64, ())
    in_branch, in_loop = Recorder(), Recorder()
    even = zrt.cond(item % 2 == 0, lambda: zrt.py_func(in_branch, [item], np.int64), lambda: item)
    _, twice = zrt.while_loop(
        lambda turn, _: turn < 2,
        lambda turn, _: (turn + 1, zrt.py_func(in_loop, [item], np.int64)),
        [0, item],
    )
    *_, last = session.make_callable([even, twice], [item]).map(range(21), in_flight=8, timeout=60)
    assert last[0].tolist() == list(range(0, 21, 2))
    assert last[1].tolist() == np.repeat(range(21), 2).tolist()


def test_an_item_that_fails_upstream_leaves_no_later_one_waiting(cluster, session):
    item = zrt.placeholder(np.int64)
    with zrt.device("/task:0"):
        checked = zrt.py_func(lambda item: 6 // (int(item) - 2), [item], np.int64)
    with zrt.device("/task:1"):
        record = session.make_callable(zrt.py_func(Recorder(), [checked], np.int64), [item])
    with pytest.raises(errors.UnknownError, match="ZeroDivisionError"):
        list(record.map(range(9), in_flight=6))
    eventually(lambda: steps_in_flight(cluster) == 0)
    [seen] = record.map([5])
    later = [6, 3, 2, 1, 1, 1]  # those that were in flight may have been called
    assert seen.tolist() == [-3, -6, *later[: len(seen) - 3], 2]


def test_submit_puts_an_error_from_before_the_start_in_the_future(session):
    x = zrt.placeholder(np.int32, ())
    assert isinstance(session.submit("nowhere:0").exception(), errors.NotFoundError)
    wrong_shape = session.make_callable(x + 1, [x]).submit([1, 2])
    assert isinstance(wrong_shape.exception(), errors.InvalidArgumentError)
