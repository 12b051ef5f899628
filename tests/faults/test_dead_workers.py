"""A worker dies: the error says how, the worker is replaced, and its state is missed."""

import ctypes
import faulthandler
import math
import os
import random
import resource
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import zrt
from tests.faults.harness import (
    MIB,
    PATIENCE,
    check_relay,
    is_running,
    load_of,
    on,
    relay,
    replace,
    stalled,
    stop,
    task,
    within,
)
from tests.graph_defs import eventually, loads
from tools.soak.gauges import shared_bytes
from zrt import errors, raw_ops
from zrt.connection.connection import connect
from zrt.master import worker_set


@pytest.mark.slow
def test_a_death_in_user_code_is_told_with_its_cause_and_last_words(victim, session):
    def die(how):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.write(2, b"written by C\n")
        print("printed by Python", file=sys.stderr)
        kill = lambda: os.kill(os.getpid(), signal.SIGKILL)  # noqa: E731
        [kill, lambda: ctypes.string_at(0), os.abort, lambda: os._exit(7)][how]()

    x, y = relay()
    how = zrt.placeholder(np.int64)
    with on(0):
        doomed = zrt.py_func(die, [how], np.float32)
        interpreter = zrt.py_func(os.getpid, [], np.int64)
    with on(1):
        waiting = doomed + 1
    for number, cause in enumerate(["SIGKILL", "SIGSEGV", "SIGABRT", "exited with code 7"]):
        before, pid = victim.pids, session.run(interpreter)
        with pytest.raises(errors.UnavailableError) as caught:
            session.run(waiting, {how: number})
        for part in (task(0), str(pid), cause, "written by C", "printed by Python"):
            assert part in caught.value.message
        assert (" in die" in caught.value.message) == (cause in ("SIGSEGV", "SIGABRT"))
        check_relay(session, x, y)
        assert victim.pids == before
        eventually(lambda: not any(load.steps for load in loads(victim.target)))


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["registering", "decoding", "running"])
def test_a_kill_fails_every_waiting_caller_within_a_second(victim, session, phase):
    x, y = relay()
    with on(1):
        never = stalled(y)
    pid, feeds = victim.pids[task(1)], {x: np.ones(MIB, np.float32)}
    if phase == "registering":
        stop(pid)
        with ThreadPoolExecutor(1) as pool:
            futures = [pool.submit(session.run, never, feeds)]
            eventually(lambda: load_of(victim, 0).plans)
            expect_kill(pid, futures)
    else:
        call = session.make_callable(never, [x])
        if phase == "decoding":
            stop(pid)
        futures = [call.submit(feeds[x]) for _ in range(5)]
        if phase == "running":
            eventually(lambda: load_of(victim, 1).steps == 5)
        expect_kill(pid, futures)
    check_relay(session, x, y)


def expect_kill(pid, futures):
    with within(1):
        os.kill(pid, signal.SIGKILL)
        failures = [future.exception(PATIENCE) for future in futures]
    for failure in failures:
        assert isinstance(failure, errors.UnavailableError)
        assert task(1) in failure.message
        assert "SIGKILL" in failure.message


@pytest.mark.slow
def test_a_death_while_sending_is_the_error_even_if_the_tensor_is_missed_first(victim, session):
    x, y = relay()
    call, pids = session.make_callable(y, [x]), victim.pids
    call([1])  # the workers connect
    stop(pids[task(1)])
    future = call.submit(np.ones(MIB, np.float32))
    eventually(lambda: load_of(victim, 0).shared_bytes and not load_of(victim, 0).steps)
    stop(pids["master"])
    os.kill(pids[task(0)], signal.SIGKILL)
    sender = psutil.Process(pids[task(0)])
    eventually(lambda: not is_running(sender.pid) and sender.num_threads() == 1)
    with connect(victim.target) as connection:
        (step,) = connection.steps.values()
        os.kill(pids[task(1)], signal.SIGCONT)
        eventually(lambda: step.wake_at < math.inf)  # the receiver has reported
    os.kill(pids["master"], signal.SIGCONT)
    message = future.exception(PATIENCE).message
    assert message.startswith(f"Worker {task(0)} ")
    assert "SIGKILL" in message
    check_relay(session, x, y)


def test_pids_are_current_right_after_a_kill(victim, session):
    x, y = relay()
    for number in (signal.SIGKILL, signal.SIGTERM):
        check_relay(session, x, y)
        old = victim.pids[task(1)]
        os.kill(old, number)
        new = victim.pids[task(1)]
        assert new != old
        assert psutil.Process(new).ppid() == victim.pids["master"]
    victim.close()
    assert victim.pids == {}


@pytest.mark.slow
def test_a_result_outlives_its_producer_which_leaves_nothing_else(victim, session):
    x, y = relay()
    kept, *dropped = [check_relay(session, x, y) for _ in range(5)]
    replace(victim, 1)
    del dropped
    check_relay(session, x, y, size=2 * MIB)
    eventually(lambda: shared_bytes([os.getpid()]) <= kept.nbytes)
    kept += 1
    assert np.array_equal(kept, np.arange(MIB) * 2 + 2)


@pytest.mark.slow
def test_feeding_a_dead_receiver_200_times_keeps_shared_memory_flat(victim, session):
    x = zrt.placeholder(np.uint8)
    with on(1):
        call = session.make_callable(x.max(), [x])
    pid, outcomes, peak = victim.pids[task(1)], set(), 0
    stop(pid)  # dead to the client, but with no news of it yet
    for turn in range(200):
        if turn == 100:
            os.kill(pid, signal.SIGKILL)
        future = call.submit(np.full(8 * MIB, turn, np.uint8))
        if turn < 100:
            assert future.cancel()
        elif future.exception() is None:
            assert future.result() == turn
        outcomes.add(type(None if future.cancelled() else future.exception()))
        peak = max(peak, shared_bytes([os.getpid()]))
    assert outcomes <= {type(None), errors.UnavailableError}
    assert future.result() == 199
    assert peak <= 32 * MIB


def test_a_death_between_planning_and_starting_goes_to_the_future(victim, session):
    x = zrt.placeholder(np.int64)
    with on(1):
        call = session.make_callable(x + 1, [x])
    pid = victim.pids[task(1)]

    class DeadlyFeed:
        def __array__(self, dtype=None, copy=None):
            if victim.pids[task(1)] == pid:
                os.kill(pid, signal.SIGKILL)
                eventually(lambda: victim.pids.get(task(1), pid) != pid)
                assert call(1, timeout=PATIENCE) == 2  # so the client has had the news
            return np.array(1)

    error = call.submit(DeadlyFeed()).exception(PATIENCE)
    assert isinstance(error, errors.UnavailableError)
    assert "SIGKILL" in error.message


def expect_lost(session, fetch, noun):
    for _ in range(2):  # the first failure must not have reset it
        with pytest.raises(errors.FailedPreconditionError, match=f"{noun} .* was lost.*SIGKILL"):
            session.run(fetch, timeout=PATIENCE)


def test_lost_variables_fail_until_initialised_or_restored(victim, session, tmp_path):
    with on(0):
        safe = zrt.Variable(np.int64(1))
    with on(1):
        variable = zrt.Variable(np.int64(10))
        ref = raw_ops.VariableV2(dtype=np.int64, shape=())
    set_ref, read_ref = raw_ops.Assign(ref=ref, value=np.int64(20)), raw_ops.Identity(input=ref)
    session.run([safe.initializer, variable.initializer, set_ref])
    session.run(variable.assign_add(1))
    session.save(tmp_path / "saved")

    replace(victim, 1)
    for fetch in (variable, variable.assign_add(1), read_ref):
        expect_lost(session, fetch, "Variable")
    assert session.run(safe) == 1
    session.run(variable.initializer)
    assert session.run(variable) == 10
    expect_lost(session, read_ref, "Variable")

    replace(victim, 1)
    expect_lost(session, variable, "Variable")
    session.restore(tmp_path / "saved")
    assert session.run([variable, read_ref]) == [11, 20]


def test_lost_queues_fail_until_a_reset_even_if_their_session_had_closed(victim, session, graph):
    with on(1):
        shared = zrt.FIFOQueue(4, np.int64, shared_name="shared")
        private = zrt.FIFOQueue(4, np.int64)
    with zrt.Session(victim.target, graph) as earlier:
        earlier.run(shared.enqueue(1))
    session.run(private.enqueue(1))
    replace(victim, 1)
    for queue in (shared, private):
        for fetch in (queue.size(), queue.dequeue(), queue.enqueue(2)):
            expect_lost(session, fetch, "Queue")
    zrt.Session.reset(victim.target)
    assert session.run([shared.size(), private.size()]) == [0, 0]

    replace(victim, 1)
    zrt.Session.reset(victim.target)  # while the new worker is still starting
    assert session.run([shared.size(), private.size()]) == [0, 0]


def test_lost_tables_fail_until_initialised_restored_or_reset(victim, session):
    kinds = {"key_dtype": np.int64, "value_dtype": np.int64}
    entries = {"keys": np.array([1]), "values": np.array([5])}
    with on(1):
        tables = [raw_ops.HashTableV2(**kinds, shared_name="fixed")]
        tables += [raw_ops.MutableHashTableV2(**kinds) for _ in range(2)]
    fills = [raw_ops.InitializeTableV2(table_handle=tables[0], **entries)]
    fills += [raw_ops.LookupTableImportV2(table_handle=table, **entries) for table in tables[1:]]
    finds = [
        raw_ops.LookupTableFindV2(table_handle=table, keys=np.int64(1), default_value=np.int64(-1))
        for table in tables
    ]
    session.run(fills)
    replace(victim, 1)
    for fetch in (*finds, raw_ops.LookupTableInsertV2(table_handle=tables[2], **entries)):
        expect_lost(session, fetch, "Table")
    session.run(fills[:2])
    assert session.run(finds[:2]) == [5, 5]
    zrt.Session.reset(victim.target)
    assert session.run(finds[2]) == -1


@pytest.mark.slow
def test_a_seeded_random_op_fails_until_a_new_session_or_a_reset(victim, session, graph):
    with on(1):
        seeded = raw_ops.RandomUniform(shape=np.int32([]), dtype=np.float64, seed=1, seed2=2)
        unseeded = raw_ops.RandomUniform(shape=np.int32([]), dtype=np.float64)
    first, _ = session.run([seeded, unseeded])
    replace(victim, 1)
    with pytest.raises(errors.FailedPreconditionError, match="random stream was lost"):
        session.run(seeded)
    assert 0 <= session.run(unseeded) < 1
    with zrt.Session(victim.target, graph) as later:
        assert later.run(seeded) == first
    zrt.Session.reset(victim.target)
    assert session.run(seeded) == first


def test_a_worker_that_dies_at_every_start_is_given_up(victim, session):
    x, y = relay()
    for _ in range(1 + worker_set.MAX_FAILED_STARTS):
        replace(victim, 1)
    assert task(1) not in victim.pids
    with pytest.raises(errors.UnavailableError, match=r"failed to start 3 times.*SIGKILL"):
        check_relay(session, x, y)
    with on(0):
        assert session.run(x.sum(), {x: [1, 2]}) == 3


def kill_own_worker():
    psutil.Process().parent().parent().kill()  # the fork server is between them
    time.sleep(PATIENCE)


def die_until_given_up():
    with zrt.Graph().as_default() as graph, zrt.Session(graph=graph) as session:
        doomed = zrt.py_func(kill_own_worker, [], [])
        messages = []
        for _ in range(4):
            with pytest.raises(errors.UnavailableError) as caught:
                session.run(doomed)
            messages.append(caught.value.message)
    assert ["died 3 times within a minute" in m for m in messages] == [False, False, True, True]


@pytest.mark.slow
def test_a_worker_that_dies_in_every_run_is_given_up(launch):
    site = "import zrt.master.worker_set as worker_set; worker_set.MAX_DEATHS_A_MINUTE = 3"
    launch(die_until_given_up, site=site).finish()


@pytest.mark.slow
def test_forked_workers_and_their_replacements_are_alike(victim, session):
    def traits():
        fields = ("SigBlk", "SigIgn", "SigCgt", "Umask")
        status = Path("/proc/self/status").read_text().splitlines()
        links = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        return repr(
            [
                [line for line in status if line.startswith(fields)],
                sum("pipe:" in link for link in links[3:]),
                faulthandler.is_enabled(),
                os.getsid(0) == os.getpid(),
                resource.getrlimit(resource.RLIMIT_NOFILE),
                os.environ["OMP_NUM_THREADS"],
            ]
        )

    def draw():
        return np.array([random.random(), np.random.random()])

    fetches = []
    for number in range(2):
        with on(number):
            fetches.append([zrt.py_func(traits, [], bytes), zrt.py_func(draw, [], np.float64)])
    reports = session.run(fetches)
    replace(victim, 1)
    reports.append(session.run(fetches[1]))
    first, second, third = (report[0].item() for report in reports)
    assert first == second == third
    assert len(np.unique([report[1] for report in reports])) == 6
