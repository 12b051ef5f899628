"""A function behaves as it does in plain Python."""

import cProfile
import itertools
import logging
import multiprocessing
import os
import random
import signal
import sqlite3
import threading
import time
import warnings

import numpy as np
import pytest
from numpy.random import rand

import zrt
from zrt import errors

LARGE = 1 << 17


class Tally:
    total = 0

    def add(self, x):
        self.total += int(x)
        return self.total


def test_calls_come_in_order_on_the_main_thread_whatever_holds_their_inputs_up(session):
    seen = []

    def note(i):
        seen.append((int(i), threading.current_thread() is threading.main_thread()))
        return seen

    x = zrt.placeholder(np.int64, ())
    late = zrt.py_func(lambda i: time.sleep(0.01 * (8 - i)) or i, [x], np.int64, concurrency=8)
    with zrt.device("/task:1"):
        noted, direct = zrt.py_func(note, [late]), zrt.py_func(note, [x])
    session.make_callable(direct, [x])
    futures = [session.submit(noted, {x: i}) for i in range(8)]
    assert session.run(direct, {x: 8}) == [(i, True) for i in range(9)]
    assert [len(future.result()) for future in futures] == list(range(1, 9))


def test_a_step_that_waits_on_a_queue_holds_up_no_later_one(session):
    tally, queue = Tally(), zrt.FIFOQueue(1, np.int64)
    waiting = session.submit(zrt.py_func(tally.add, [queue.dequeue()], np.int64))
    session.submit(queue.enqueue([zrt.py_func(tally.add, [2], np.int64)])).result()
    assert waiting.result() == 4


def test_concurrency_lets_calls_overlap(session):
    class Meeting:
        def __reduce__(self):
            return threading.Barrier, (3,)

    barrier = Meeting()
    y = zrt.py_func(lambda: barrier.wait(20), [], np.int64, concurrency=3)
    futures = [session.submit(y) for _ in range(3)]
    assert sorted(future.result() for future in futures) == [0, 1, 2]


def test_one_object_is_one_object_however_it_is_reached(session):
    tally, count, nodes = Tally(), 0, []

    def bump():
        nonlocal count
        count += 1

    for step in (1, 10, 100):  # each closure differs from the last, but not its object
        nodes.append(zrt.py_func(lambda: tally.add(step), [], []))  # noqa: B023
    nodes += [zrt.py_func(Tally.add.__get__(tally), [1000], []), zrt.py_func(bump, [], [])]
    session.run(nodes)
    session.run(nodes)
    assert session.run([zrt.py_func(lambda: tally.total, []), zrt.py_func(lambda: count, [])]) == [
        2222,
        2,
    ]


def test_a_node_gets_objects_and_classes_as_they_were_when_it_was_made(session):
    class Line:
        offset = 0

    line, weights, nodes = Line(), np.zeros(LARGE), []
    with zrt.device("/task:0"):
        for value in (1, 2):
            line.slope = Line.offset = weights[-1] = value
            nodes.append(zrt.py_func(lambda: (line.slope, Line.offset, weights[-1]), []))
    assert [session.run(node) for node in nodes * 2] == [(1, 1, 1), (2, 2, 2)] * 2


def test_global_random_generators_are_each_processes_own(session):
    draws = []
    for task in range(3):
        with zrt.device(f"/task:{task}"):
            draws.append(zrt.py_func(lambda draw=random.random: (rand(), draw()), []))
    assert len({number for pair in session.run(draws) for number in pair}) == 6

    def seeded(seed):
        np.random.seed(seed)
        return rand()

    x = zrt.placeholder(np.int64, ())
    results = session.make_callable(zrt.py_func(seeded, [x]), [x]).map(range(10))
    assert list(results) == [np.random.RandomState(seed).rand() for seed in range(10)]


@pytest.mark.parametrize("size", [4, LARGE])
def test_inputs_are_writable_private_and_keep_their_values(session, size):
    kept = []

    def spoil_or_keep(first, second):
        first[:] = -1
        kept.append(second)
        return [float(array[-1]) for array in kept]

    x, buffer = zrt.placeholder(np.float64), zrt.shared_empty(size, np.float64)
    made = zrt.py_func(np.negative, [x], np.float64)
    y = [zrt.py_func(spoil_or_keep, [x, x]), zrt.py_func(lambda a: a.fill(9), [made], [])]
    with zrt.control_dependencies(y):
        after = x.min() - made.max()
    for value in (1, 2, 3):
        buffer[:] = value
        seen, total = session.run([y[0], after], {x: buffer})
    assert (seen, total, buffer.min()) == ([1, 2, 3], 6, 3)


def test_what_is_tied_to_the_thread_or_the_process_works(session):
    state = {}

    def use():
        if not state:
            state["database"] = sqlite3.connect(":memory:")
            signal.signal(signal.SIGALRM, lambda *_: state.update(rang=True))
        signal.raise_signal(signal.SIGALRM)
        return state["database"].execute("select 1").fetchone(), state.pop("rang"), np.geterr()

    y = zrt.py_func(use, [])
    assert [session.run(y), session.run(y)] == [((1,), True, np.geterr())] * 2


def test_a_forked_child_has_a_snapshot(session):
    def fork():
        context, array = multiprocessing.get_context("fork"), np.ones(LARGE)
        go, answers = context.Event(), context.SimpleQueue()
        child = context.Process(target=lambda: (go.wait(), answers.put(array.max())))
        child.start()
        array[:] = 2
        go.set()
        child.join()
        return answers.get()

    assert session.run(zrt.py_func(fork, [])) == 1


def test_writes_to_a_captured_file_reach_it(session, tmp_path):
    file = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.int64, (4, 3))
    column = file[1:, 2]
    session.run(zrt.py_func(lambda: column.fill(7), [], []))
    assert np.load(tmp_path / "a.npy")[:, 2].tolist() == [0, 7, 7, 7]
    os.remove(tmp_path / "a.npy")
    session.run(zrt.py_func(lambda: file.fill(1), [], []))
    assert file.all()


def test_the_working_directory_is_the_callers(session, tmp_path, monkeypatch):
    y = zrt.py_func(os.getcwd, [])
    assert session.run(y) == os.getcwd()
    monkeypatch.chdir(tmp_path)
    assert session.run(y) == str(tmp_path)


def test_open_files_are_written_when_the_session_closes(session, tmp_path):
    class Writer:
        def __call__(self):
            self.cycle, self.file = self, open(tmp_path / "file", "w")  # noqa: SIM115
            self.file.write("text")
            __import__("atexit").register((tmp_path / "exit").touch)

    session.run(zrt.py_func(Writer(), [], []))
    session.close()
    assert (tmp_path / "file").read_text() == "text" and (tmp_path / "exit").exists()


def test_an_error_keeps_its_class_and_attributes(session):
    class Refusal(Exception):
        def __init__(self, who, why):
            super().__init__(f"{who}: {why}")
            self.who, self.lock = who, threading.Lock()

    def refuse():
        raise Refusal("me", "tired")

    with pytest.raises(Refusal, match="me: tired") as caught:
        session.run(zrt.py_func(refuse, []))
    assert isinstance(caught.value, errors.UnknownError) and caught.value.who == "me"
    assert "raise Refusal" in caught.value.message and caught.value.node == "PyFunc/refuse"
    error = session.submit(zrt.py_func(lambda: open("/no/such"), [])).exception()  # noqa: SIM115
    assert isinstance(error, FileNotFoundError) and error.filename == "/no/such"
    with pytest.raises(errors.UnknownError, match="SystemExit: 3") as caught:
        session.run(zrt.py_func(lambda: __import__("sys").exit(3), []))
    assert not isinstance(caught.value, SystemExit)


class HostileError(BaseException):
    def __str__(self):
        raise RuntimeError

    __repr__ = __reduce__ = __str__


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (HostileError, (), "HostileError"),
        (ValueError, ("\udc80",), r"ValueError: \\udc80"),
        (UnicodeDecodeError, ("utf-8", b"x", 0, 1, "why"), "can't decode"),
        (errors.NotFoundError, ("inner", "other"), "throw' raised .*NotFoundError: inner"),
    ],
)
def test_any_exception_becomes_an_error(session, kind, arguments, message):
    def throw():
        raise kind(*arguments)

    with pytest.raises(errors.UnknownError, match=message) as caught:
        session.run(zrt.py_func(throw, []))
    assert isinstance(caught.value, kind) == issubclass(kind, Exception)


def test_output_logs_and_warnings_arrive_before_the_result(session, capsys, caplog):
    def talk():
        print("é", end="")
        logging.getLogger("talker").info("said %d", 1)
        return np.float64(1) / 0

    y = zrt.py_func(talk, [])
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert session.run(y) == np.inf
    assert capsys.readouterr().out == "é" and not caplog.records
    caplog.set_level(logging.INFO, "talker")
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning, match="divide by zero"):
        warnings.simplefilter("error")
        session.run(y)
    assert caplog.record_tuples == [("talker", logging.INFO, "said 1")]


def test_map_yields_before_a_slow_source_gives_more_and_names_the_item_that_fails(session):
    log = []

    def source():
        for item in (4, 2, 0, 1):
            time.sleep(0.3 * (item == 4))
            log.append(threading.get_ident())
            yield item

    x = zrt.placeholder(zrt.Object)
    divide = session.make_callable(zrt.py_func(lambda n: 4 // n, [x]), [x])
    divide(1)
    results = divide.map(source(), return_exceptions=True)
    assert next(results) == 1 and log == [threading.get_ident()]
    two, error, four = results
    assert (two, four) == (2, 4) and isinstance(error, ZeroDivisionError)
    with pytest.raises(errors.UnknownError, match=r"Item 1 of the map.*StopIteration"):
        y = zrt.py_func(lambda items: next(iter(items)), [x])
        list(session.make_callable(y, [x]).map([[1], []]))


def test_replicas_take_calls_by_who_is_free_and_map_keeps_the_order(session, cluster, tmp_path):
    def work(i):
        while i == 0 and not (tmp_path / "7").exists():  # so the other must take all the rest
            time.sleep(0.005)
        (tmp_path / str(i)).touch()
        return int(i), os.getpid()

    x = zrt.placeholder(np.int64, ())
    run = session.make_callable(zrt.py_func(work, [x + 0], replicas=2), [x])
    numbers, pids = zip(*run.map(range(8), in_flight=8, timeout=30), strict=True)
    assert numbers == tuple(range(8)) and len(set(pids[1:])) == 1 and pids[0] != pids[1]
    tasks = {name.partition("/interpreter")[0] for name, p in cluster.pids.items() if p in pids}
    assert len(tasks) == 2


def test_objects_pass_through_control_flow_queues_and_workers_with_no_copy(session):
    x, queue = zrt.placeholder(zrt.Object), zrt.FIFOQueue(2, zrt.Object)
    with zrt.device("/task:0"):
        made = zrt.py_func(lambda d: {**d, "a": np.arange(LARGE).view("M8[s]")}, [x])
    with zrt.device("/task:1"):
        _, looped = zrt.while_loop(
            lambda i, d: i < 2,
            lambda i, d: (i + 1, zrt.py_func(lambda d: {**d, "n": d["n"] + 1}, [d])),
            [0, made],
        )
    put, metadata = queue.enqueue([looped]), zrt.RunMetadata()
    session.run(put, {x: {"n": 0}}, zrt.RunOptions(trace_level=3), metadata)
    result = session.run(queue.dequeue())
    assert result["n"] == 2 and result["a"][-1] == np.datetime64(LARGE - 1, "s")
    assert result["a"].flags.writeable
    sent = [s.transfer for device in metadata.step_stats.dev_stats for s in device.node_stats]
    assert {transfer.copies for transfer in sent if transfer.bytes > LARGE} == {0}


def test_replicas_draw_their_own_numbers_from_a_captured_generator(session):
    new, old, plain = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
    y = zrt.py_func(lambda: (os.getpid(), new.random(), old.rand(), plain.random()), [], replicas=2)
    pids, *draws = zip(*[session.run(y) for _ in range(4)], strict=True)
    assert len(set(pids)) == 2 and [len(set(numbers)) for numbers in draws] == [4] * 3


def test_each_replica_takes_as_many_calls_as_its_concurrency(session, tmp_path):
    def meet(i):
        (tmp_path / str(i)).touch()
        while len(os.listdir(tmp_path)) < 10:
            time.sleep(0.005)
        return os.getpid()

    x = zrt.placeholder(zrt.Object)
    run = session.make_callable(zrt.py_func(meet, [x], replicas=2, concurrency=5), [x])
    pids = list(run.map(range(10), timeout=30))
    assert [pids.count(pid) for pid in pids] == [5] * 10


def test_a_profiled_function_runs_after_an_abort(session):
    def profiled():
        with cProfile.Profile():
            return (lambda: 1)()

    with zrt.device("/task:0"):
        fails, works = zrt.py_func(lambda: 1 / 0, []), zrt.py_func(profiled, [])
    assert isinstance(session.submit(fails).exception(), ZeroDivisionError)
    assert session.run(works, timeout=30) == 1


def test_a_counter_goes_on_from_where_it_was(session):
    numbers = itertools.count(5, 2)
    next(numbers)
    y = zrt.py_func(lambda: next(numbers), [])
    assert [session.run(y), session.run(y)] == [7, 9]
