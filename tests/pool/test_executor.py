import asyncio
import concurrent.futures
import ctypes
import gc
import itertools
import json
import multiprocessing
import operator
import os
import pickle
import threading
import time
import weakref

import numpy as np
import pytest

import zrt
from tests.faults.harness import is_running
from tests.graph_defs import eventually
from zrt import errors
from zrt.framework.collector import collector_paused
from zrt.transport.shm import memory

LARGE = 1 << 18


def test_it_is_an_executor(executor):
    futures = [executor.submit(pow, base, exp=2) for base in range(20)]
    assert sorted(f.result() for f in concurrent.futures.as_completed(futures)) == [
        base**2 for base in range(20)
    ]
    assert list(executor.map(pow, range(9), itertools.repeat(2), chunksize=4)) == [
        base**2 for base in range(9)
    ]

    async def from_asyncio():
        return await asyncio.get_running_loop().run_in_executor(executor, np.ones, LARGE)

    assert asyncio.run(from_asyncio()).sum() == LARGE


def test_an_error_is_the_users_own_with_its_traceback(executor):
    class Refusal(Exception):
        pass

    def refuse():
        raise Refusal("no", 1)

    error = executor.submit(refuse).exception()
    assert type(error) is Refusal and error.args == ("no", 1)
    assert 'raise Refusal("no", 1)' in str(error.__cause__)
    with pytest.raises(TypeError, match="cannot pickle"):
        executor.submit(id, [threading.Lock()]).result()
    with pytest.raises(TypeError, match="cannot pickle"):
        executor.submit(threading.Lock).result()
    assert executor.submit(__import__("sys").exit, 3).exception().args == (3,)


def test_cancel_and_running_are_the_standards(single, gate):
    first, second, third = (single.submit(gate.task(), n) for n in range(3))
    dependent = single.submit(abs, second)
    eventually(gate.entered.exists)
    assert first.running() and not first.cancel()
    assert not second.running() and second.cancel() and second.cancelled()
    with pytest.raises(concurrent.futures.CancelledError, match="future that was cancelled"):
        dependent.result()
    called = []
    first.add_done_callback(lambda future: time.sleep(0.05) or called.append(future.result()))
    single.shutdown(wait=False, cancel_futures=True)
    gate.open()
    single.shutdown()
    assert called == [0] and third.cancelled()
    with pytest.raises(RuntimeError, match="after shutdown"):
        single.submit(int)


def test_arguments_are_taken_at_submit_and_each_task_has_its_own(single, gate):
    def spoil(array, items):
        seen = array[-1], list(items)
        array[:] = -1
        items.clear()
        return seen

    single.submit(gate.task())
    array, items, before = np.zeros(LARGE), [], memory.usage().in_use
    futures = [single.submit(spoil, array, items) for _ in range(10)]
    assert memory.usage().in_use - before <= array.nbytes
    array[-1], items = 1, [1]
    futures.append(single.submit(spoil, array, items))
    gate.open()
    assert [future.result() for future in futures] == [(0, [])] * 10 + [(1, [1])]


def test_a_function_is_sent_again_when_what_it_uses_has_changed(single):
    scale, table = 1, {"offset": 0}
    plain, with_table = lambda: scale, lambda: table["offset"]
    results = []
    for scale in (1, 2, 2, 3):
        table["offset"] = -scale
        results.append((single.submit(plain), single.submit(with_table)))
    assert [(a.result(), b.result()) for a, b in results] == [(1, -1), (2, -2), (2, -2), (3, -3)]


def test_futures_stand_for_their_values_and_pass_their_errors_on(executor):
    shared = executor.put(np.arange(LARGE))
    halves = [executor.submit(operator.getitem, shared, slice(n, None, 2)) for n in (0, 1)]
    total = executor.submit(lambda parts, by: by * sum(map(np.sum, parts)), halves, by=2)
    assert total.result() == LARGE * (LARGE - 1)
    chain = executor.submit(operator.truediv, 1, executor.submit(int))
    for _ in range(3000):
        chain = executor.submit(abs, chain)
    assert isinstance(chain.exception(), ZeroDivisionError)


def test_a_future_of_another_executor_is_refused(executor, single):
    with pytest.raises(errors.InvalidArgumentError, match="another executor"):
        executor.submit(abs, single.submit(int)).result()


def test_a_value_is_freed_with_its_last_future(single):
    gc.collect()
    mappings = memory.current().mappings
    before, made = len(mappings), single.submit(np.ones, LARGE)
    total = single.submit(np.sum, made)
    assert total.result() == LARGE and len(mappings) > before
    del made
    eventually(lambda: len(mappings) <= before)


@pytest.mark.slow
@pytest.mark.parametrize("holds_the_gil", [False, True])
def test_tasks_behind_a_slow_one_go_to_another_process(executor, gate, holds_the_gil):
    wait, command = gate.task(), f"until [ -e {gate.opened} ]; do sleep 0.01; done".encode()

    def work(n):
        if n == 1500:
            ctypes.PyDLL(None).system(command) if holds_the_gil else wait()
        return n

    futures = [executor.submit(work, n) for n in range(3000)]
    slow = futures.pop(1500)
    assert not concurrent.futures.wait(futures, timeout=60).not_done and not slow.done()
    gate.open()
    assert slow.result() == 1500


def test_a_crash_fails_only_its_task_and_no_other_runs_twice(single, tmp_path):
    def work(n):
        with open(tmp_path / "log", "a") as log:
            log.write(f"{n} ")
        return ctypes.string_at(0) if n == 150 else n

    futures = [single.submit(work, n) for n in range(300)]
    with pytest.raises(errors.UnavailableError, match=r"work' was lost.*SIGSEGV"):
        futures.pop(150).result()
    assert [future.result() for future in futures] == [n for n in range(300) if n != 150]
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(300))


def test_retries_rerun_a_task_whose_process_died(single, tmp_path):
    def die_twice():
        (tmp_path / str(os.getpid())).touch()
        return len(os.listdir(tmp_path)) > 2 or os._exit(1)

    assert single.options(retries=2).submit(die_twice).result()


@pytest.mark.slow
def test_timeout_and_abort_end_a_running_task(single, gate):
    pid = single.submit(os.getpid).result()
    with pytest.raises(TimeoutError, match=r"'sleep' did not finish within 0\.05 s"):
        single.options(timeout=0.05).submit(time.sleep, 600).result()
    assert pid != (pid := single.submit(os.getpid).result())
    command = f"touch {gate.entered}; sleep 600".encode()
    stuck = single.submit(lambda: ctypes.PyDLL(None).system(command))
    eventually(gate.entered.exists)
    assert stuck.abort() and not stuck.abort()
    with pytest.raises(errors.CancelledError, match="was aborted"):
        stuck.result()
    assert single.submit(os.getpid).result() != pid


def test_ctrl_c_in_a_map_ends_its_running_tasks(single, gate):
    wait, client = gate.task(), os.getpid()
    with pytest.raises(KeyboardInterrupt, match=r"^$"):
        list(single.map(lambda pid: (time.sleep(0.1), os.kill(pid, 2), wait()), [client]))
    assert single.submit(abs, -1).result(30) == 1


def test_buffersize_streams_an_endless_input(executor):
    taken = itertools.count()
    results = executor.map(abs, taken, buffersize=4)
    assert list(itertools.islice(results, 50)) == list(range(50)) and next(taken) <= 54


def test_each_new_process_is_initialized(cluster):
    options = {"initializer": os.putenv, "initargs": ("ZRT_MARK", "set"), "max_tasks_per_child": 2}
    with zrt.Executor(1, target=cluster.target, **options) as executor:
        read = lambda _: (os.getpid(), os.popen("echo $ZRT_MARK").read())  # noqa: E731
        pids, marks = zip(*executor.map(read, range(6)), strict=True)
    assert len(set(pids)) == 3 and set(marks) == {"set\n"}


def test_an_initializer_that_fails_breaks_the_pool(cluster):
    with (
        zrt.Executor(1, target=cluster.target, initializer=int, initargs=["x"]) as executor,
        pytest.raises(concurrent.futures.BrokenExecutor, match="invalid literal"),
    ):
        executor.submit(int).result()


def test_device_chooses_the_worker(on_cluster, shared_cluster):
    executor = on_cluster
    pid = executor.options(device="/task:1").submit(os.getpid).result()
    assert [name for name, p in shared_cluster.pids.items() if p == pid and "task:1/" in name]
    with pytest.raises(errors.InvalidArgumentError, match="No process of this executor"):
        executor.options(device="/task:9")


def test_an_actor_keeps_its_state_and_its_order_until_it_dies(executor, gate):
    class Log:
        def __init__(self, first):
            self.items = [first]

        def add(self, item):
            self.items.append(item)
            return self.items

        def die(self):
            os._exit(4)

    with executor.actor(Log, executor.submit(int)) as log:
        log.add(executor.submit(gate.task(), 1))
        calls = [log.add(n) for n in range(2, 200)]
        gate.open()
        assert calls[-1].result() == list(range(200))
        death, later = log.die(), log.add(0)
        assert "exited with code 4" in death.exception().message
        for future in (later, log.add(0)):
            with pytest.raises(errors.FailedPreconditionError, match="state was lost"):
                future.result()
        with pytest.raises(AttributeError, match="no method 'remove'"):
            log.remove(1)
    with pytest.raises(TypeError, match="missing 1 required"):
        executor.actor(Log).add(1).result()


def test_an_actor_ends_with_its_block_or_its_handle(executor, tmp_path):
    with executor.actor(lambda: open(tmp_path / "file", "w")) as file:
        file.write("text")
    assert (tmp_path / "file").read_text() == "text"
    pid = executor.actor(lambda: os.getpid)().result()
    eventually(lambda: not is_running(pid))


def test_work_can_be_watched(executor, shared_cluster, tmp_path, capsys):
    with executor.trace(tmp_path / "trace.json"):
        assert list(executor.map(abs, [-1, -2], progress=True)) == [1, 2]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == ["abs", "abs"]
    assert "2/2" in capsys.readouterr().err
    assert "2 processes" in repr(executor)
    assert "interpreter:" in executor._repr_html_() and "task:2" in shared_cluster._repr_html_()


def test_a_result_that_nobody_waits_for_arrives_after_one_that_was_waited_for(single):
    for _ in range(20):
        assert [single.submit(abs, -n).result() for n in range(3)] == [0, 1, 2]
        eventually(single.submit(int).done)


def test_the_shared_state_of_multiprocessing_stays_shared(single):
    context = multiprocessing.get_context("spawn")
    counter, queue = context.Value("i", 0), context.SimpleQueue()
    array = np.frombuffer(context.RawArray("d", 4))[2:]

    def work():
        with counter.get_lock():
            counter.value += 1
        array[:] = 7
        queue.put("sent")

    single.submit(work).result()
    assert (counter.value, array.tolist(), queue.get()) == (1, [7, 7], "sent")
    with pytest.raises(pickle.PicklingError, match="get_context"):
        single.submit(id, multiprocessing.get_context("fork").Lock()).result()


def test_a_task_that_waits_only_for_its_process_to_start_is_not_cancelled():
    executor = zrt.Executor(1)
    future = executor.submit(abs, -1)
    executor.shutdown(cancel_futures=True)
    assert future.result() == 1


def test_what_a_callback_holds_is_freed_without_the_collector(executor):
    held, future = np.ones(3), executor.submit(time.sleep, 0.05)
    reference = weakref.ref(held)
    with collector_paused():
        future.add_done_callback(lambda _, held=held: None)
        del held
        eventually(lambda: reference() is None)
