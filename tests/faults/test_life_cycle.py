"""However a program starts and ends, its cluster works meanwhile and leaves nothing."""

import contextlib
import ctypes
import gc
import os
import signal
import subprocess
import sys
import tempfile
import threading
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
    on,
    relay,
    say,
    stalled,
    stop,
    task,
    within,
)
from tests.graph_defs import eventually, loads
from tools.benchmark.usage import cpu_share
from tools.soak.gauges import shared_bytes
from zrt import errors
from zrt.calls.launch.folder import SocketFolder


def busy_session(target=""):
    """A session with a result held, and with steps that wait, sleep and hold the GIL."""
    mark = Path(tempfile.gettempdir(), "busy")

    def start_a_child_and_hold_the_gil():
        subprocess.Popen(["sleep", "600"])
        mark.touch()
        ctypes.PyDLL(None).sleep(600)

    with zrt.Graph().as_default() as graph:
        x, y = relay()
        with on(0):
            fetches = [stalled(zrt.constant(1.0)), zrt.py_func(lambda: time.sleep(600), [], [])]
        with on(1):
            fetches.append(zrt.py_func(start_a_child_and_hold_the_gil, [], []))
    session = zrt.Session(target, graph)
    kept = check_relay(session, x, y), [session.submit(fetch) for fetch in fetches]
    eventually(mark.exists)
    return session, kept


def idle_session():
    with zrt.Graph().as_default() as graph:
        x, y = relay()
    session = zrt.Session(graph=graph)
    return session, check_relay(session, x, y)


def assert_nothing_is_left():
    assert psutil.Process().children(recursive=True) == []
    assert list(Path(tempfile.gettempdir()).glob("*zrt-sockets-*")) == []


# The owner is killed


def own(state):
    kept = busy_session() if state == "busy" else idle_session()
    if state == "forked" and os.fork() == 0:
        say(os.getpid())
    elif state != "forked":
        say(0)
    sys.stdin.read()
    return kept


SLOW_START = """
import os, sys, time
if "-P" in sys.orig_argv:
    os.register_at_fork(after_in_child=lambda: (print(0, flush=True), time.sleep(600)))
"""


@pytest.mark.parametrize("everyone", [False, True], ids=["alone", "with every process"])
@pytest.mark.parametrize("state", ["idle", "busy", "stopped", "starting", "forked"])
@pytest.mark.slow
def test_a_killed_owner_leaves_no_process(launch, monkeypatch, state, everyone):
    program = launch(own, state, site=SLOW_START if state == "starting" else "")
    forked_child = int(program.hear())
    others = [p for p in program.processes() if p.pid not in (program.process.pid, forked_child)]
    assert len(others) >= 2
    for process in others if state == "stopped" or everyone else ():
        stop(process.pid)  # or the first kill would end the others
    program.process.kill()
    for process in others if everyone else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    program.process.wait()
    # Memory files have no names, so they go with the last process that has them.
    eventually(lambda: {p.pid for p in program.processes()} <= {forked_child}, 5)

    assert len(program.socket_folders()) == 1
    monkeypatch.setattr(tempfile, "tempdir", str(program.folder))
    SocketFolder().remove()  # as every start does
    assert program.socket_folders() == []


@pytest.mark.slow
def test_the_next_start_removes_a_stale_folder_and_spares_a_live_one(victim, session):
    folder = Path(victim.target.removeprefix("ipc://"))
    stale = Path(tempfile.mkdtemp(prefix="zrt-sockets-", dir=folder.parent))
    (stale / "master").touch()
    zrt.LocalCluster(1).close()
    assert not stale.exists()
    check_relay(session, *relay())


# The master or a client is killed


def test_a_killed_master_fails_pending_and_later_calls_and_takes_its_workers(victim, session):
    x, y = relay()
    kept, pids = check_relay(session, x, y), victim.pids
    call = session.make_callable(stalled(y), [x])
    with ThreadPoolExecutor(2) as pool:
        pending = [call.submit([1]), pool.submit(call, [1]), pool.submit(call, [1])]
        eventually(lambda: sum(load.steps for load in loads(victim.target)) >= 3)
        with within(5):
            os.kill(pids["master"], signal.SIGKILL)
            failures = [future.exception(PATIENCE) for future in pending]
    assert [type(failure) for failure in failures] == [errors.UnavailableError] * 3
    for later in (
        lambda: call([1]),
        lambda: session.run(y + 1, {x: [1]}),
        session.list_devices,
        lambda: zrt.Session(victim.target, zrt.Graph()),
        lambda: zrt.Session.reset(victim.target),
    ):
        with within(5), pytest.raises(errors.UnavailableError, match=r"master|No cluster"):
            later()
    eventually(lambda: not any(map(is_running, pids.values())), 5)
    assert victim.pids == {}
    assert kept[-1] == 2 * MIB - 1


def be_a_client(target):
    with zrt.Graph().as_default() as graph:
        x, y = relay()
        shared = zrt.FIFOQueue(1, np.int64, shared_name="shared")
        private = zrt.FIFOQueue(1, np.float32)
    session = zrt.Session(target, graph)
    session.run(private.enqueue(np.ones(MIB)))
    kept = [check_relay(session, x, y), session.submit(shared.dequeue())]
    kept.append(session.submit(stalled(y), {x: np.ones(MIB)}))
    say()
    sys.stdin.read()


@pytest.mark.slow
def test_a_killed_client_is_cleaned_up_after_and_others_notice_nothing(launch, victim, session):
    x, y = relay()
    shared = zrt.FIFOQueue(1, np.int64, shared_name="shared")
    session.run(shared.size())
    check_relay(session, x, y)
    pids = victim.pids
    before = [(load.steps, load.plans, load.resources) for load in loads(victim.target)]
    program = launch(be_a_client, victim.target)
    program.hear()
    eventually(lambda: sum(load.steps for load in loads(victim.target)) >= 2)
    program.process.kill()
    check_relay(session, x, y)
    eventually(lambda: [(s.steps, s.plans, s.resources) for s in loads(victim.target)] == before)
    eventually(lambda: not shared_bytes(pids.values()))
    session.run(shared.enqueue(7))
    assert session.run(shared.dequeue()) == 7  # the dead client's dequeue took nothing
    assert victim.pids == pids


# A start fails


def fail_to_start(*parts):
    with pytest.raises(errors.UnavailableError) as caught:
        zrt.LocalCluster(workers=3)
    assert all(part in caught.value.message for part in parts), caught.value.message
    assert_nothing_is_left()


BAD_START = """
import os, sys
def die():
    print("no licence", file=sys.stderr)
    os._exit(9)
if "-P" in sys.orig_argv:
    {}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("who", "fault"),
    [("master", "die()"), ("Worker /job:", "os.register_at_fork(after_in_child=die)")],
    ids=["master", "worker"],
)
def test_a_failed_start_is_an_error_with_its_stderr(launch, who, fault):
    site = BAD_START.format(fault)
    launch(fail_to_start, who, "code 9", "no licence", site=site).finish()


# A program ends by itself


@pytest.mark.parametrize("function", [idle_session, busy_session])
@pytest.mark.slow
def test_a_plain_exit_leaves_nothing(launch, function):
    launch(function).finish()


def drop_a_session(and_wait):
    result = idle_session()[1]
    if and_wait:
        gc.collect()
        eventually(lambda: not psutil.Process().children())
        assert result[-1] == 2 * MIB - 1


@pytest.mark.parametrize("and_wait", [False, True])
@pytest.mark.slow
def test_a_dropped_session_takes_its_private_cluster_along(launch, and_wait):
    launch(drop_a_session, and_wait).finish()


@pytest.mark.slow
def test_a_dropped_session_frees_its_plans_on_a_shared_cluster(victim, graph):
    x, y = relay()
    check_relay(zrt.Session(victim.target, graph), x, y)
    gc.collect()
    eventually(lambda: not any(load.plans for load in loads(victim.target)))


def close_with_results_held(stuck):
    with zrt.Graph().as_default() as graph, zrt.LocalCluster() as cluster:
        x, y = relay()
        with zrt.Session(cluster.target, graph) as session:
            kept = [check_relay(session, x, y) for _ in range(8)][::4]
            check_relay(session, x, y, size=16 * MIB)
            # Descriptors of the test's own, to see what is left in the files.
            links = Path(f"/proc/{cluster.pids[task(1)]}/fd").iterdir()
            arenas = {
                link.stat().st_ino: link.open()
                for link in links
                if "zrt-arena" in os.path.realpath(link)
            }
        if stuck:
            stop(cluster.pids[task(1)])
    assert_nothing_is_left()
    held = sum(result.nbytes for result in kept)
    assert held in [os.fstat(file.fileno()).st_blocks * 512 for file in arenas.values()]
    assert all(np.array_equal(result, np.arange(MIB) * 2 + 1) for result in kept)


@pytest.mark.parametrize("stuck", [False, True])
@pytest.mark.slow
def test_after_close_only_the_bytes_of_held_results_remain(launch, stuck):
    launch(close_with_results_held, stuck).finish()


def start_and_close(count):
    def use():
        with zrt.Graph().as_default() as graph, zrt.LocalCluster() as cluster:
            x, y = relay()
            with zrt.Session(cluster.target, graph) as session:
                check_relay(session, x, y)
                session.submit(y, {x: [1]}).result()

    def taken():
        me = psutil.Process()
        arenas = Path("/proc/self/maps").read_text().count("zrt-")
        return me.num_fds(), me.num_threads(), arenas

    use()
    descriptors, threads, _ = taken()
    for _ in range(count):
        use()
    assert_nothing_is_left()
    eventually(lambda: np.all(np.array(taken()) <= (descriptors, threads, 0)))


@pytest.mark.slow
def test_many_clusters_in_one_process_leave_nothing(launch):
    program = launch(start_and_close, int(os.environ.get("ZRT_TEST_CLUSTERS", "4")))
    program.process.wait()
    program.finish()


# Odd surroundings


@pytest.mark.slow
def test_a_cluster_outlives_the_thread_that_started_it(graph):
    def start():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        made.append(zrt.LocalCluster())

    made = []
    thread = threading.Thread(target=start)
    thread.start()
    thread.join()
    eventually(lambda: not Path(f"/proc/self/task/{thread.native_id}").exists())
    with made[0] as cluster, zrt.Session(cluster.target, graph) as session:
        check_relay(session, *relay())
        blocked = zrt.py_func(lambda: len(signal.pthread_sigmask(signal.SIG_BLOCK, ())), [], int)
        assert session.run(blocked) == 0


def print_and_crash(preparation):
    exec(preparation)

    def chatter(code):
        print("out", flush=True)
        print("last words", file=sys.stderr, flush=True)
        os.write(2, b"more\n")
        if code:
            os._exit(int(code))

    with zrt.Graph().as_default() as graph, zrt.Session(graph=graph) as session:
        x, y = relay()
        code = zrt.placeholder(np.int64)
        noisy = zrt.py_func(chatter, [code], [])
        session.run(noisy, {code: 0})
        with pytest.raises(errors.UnavailableError, match=r"(?s)code 5.*last words"):
            session.run(noisy, {code: 5})
        session.run(noisy, {code: 0})
        check_relay(session, x, y)
    assert_nothing_is_left()
    os._exit(0)  # flushing a broken stream at exit would change the code


@pytest.mark.parametrize(
    ("redirection", "preparation"),
    [
        ("<&- >&- 2>&-", ""),
        ("", "os.closerange(0, 3)"),
        ("", "r, w = os.pipe(); os.close(r); os.dup2(w, 1); os.dup2(w, 2)"),
        ("", "signal.signal(signal.SIGCHLD, signal.SIG_IGN); sys.stdout.close()"),
    ],
    ids=["started without stdio", "stdio closed later", "broken pipes", "SIGCHLD ignored"],
)
@pytest.mark.slow
def test_odd_surroundings_change_nothing(launch, redirection, preparation):
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh"]
    program = launch(print_and_crash, preparation, prefix=shell)
    assert program.process.wait(PATIENCE) == 0, program.stderr


@pytest.mark.slow
def test_an_idle_cluster_sleeps_and_gives_its_memory_back(victim, session):
    x, y = relay()
    check_relay(session, x, y, size=8 * MIB)
    pids = list(victim.pids.values())
    assert shared_bytes(pids) >= 32 * MIB
    eventually(lambda: not shared_bytes(pids))
    assert cpu_share(1, pids) < 0.01
