"""`options(gpus=N)`. No card is needed: the names come from the client's own variable."""

import concurrent.futures
import os
import time

import psutil
import pytest

import zrt
from tests.graph_defs import eventually

VARIABLE = "CUDA_VISIBLE_DEVICES"


@pytest.fixture(params=["local", "cluster"])
def executor(request, monkeypatch):
    is_local = request.param == "local"
    target = "" if is_local else request.getfixturevalue("shared_cluster").target
    monkeypatch.setenv(VARIABLE, "5, GPU-abc,-1,7")
    with zrt.Executor(2, target=target) as executor:
        yield executor


def seen(*_):
    return os.environ[VARIABLE], os.getpid()


def child_with(gpus, function=seen, *arguments):
    return zrt.current_executor().options(gpus=gpus).submit(function, *arguments).result()


class Holder:
    def __init__(self):
        self.at_start = seen()

    def seen(self):
        return self.at_start

    def child(self):
        return child_with(2)


@pytest.mark.slow
def test_tasks_at_once_have_different_gpus_and_later_ones_reuse_their_processes(
    executor, gate, monkeypatch
):
    one, wait = executor.options(gpus=1), gate.task()
    first = one.submit(lambda: wait(seen()))
    eventually(gate.entered.exists)
    second = one.submit(seen).result()
    gate.open()
    both = {first.result(), second}
    assert {name for name, _ in both} == {"5", "GPU-abc"}
    monkeypatch.setenv(VARIABLE, "9")
    assert set(one.map(seen, range(6))) <= both
    assert executor.submit(seen).result()[0] == "9"

    def after(pids):
        return seen()[0], [pid for pid in pids if psutil.pid_exists(pid)]

    pids = [pid for _, pid in both]
    assert executor.options(gpus=2).submit(after, pids).result() == ("5,GPU-abc", [])


@pytest.mark.slow
def test_work_waits_for_an_actors_gpus_and_holds_up_no_smaller_wish(executor):
    with executor.options(gpus=1).actor(Holder) as holder:
        name, _ = holder.seen().result()
        large = executor.options(gpus=2).actor(Holder).seen()
        assert executor.options(gpus=1).submit(seen).result()[0] != name
        assert not large.done()
    assert large.result()[0] == "5,GPU-abc"


@pytest.mark.slow
def test_a_crash_or_a_timeout_frees_the_gpus(executor):
    both = executor.options(gpus=2, retries=1)
    assert "exited with code 3" in str(both.submit(os._exit, 3).exception())
    late = executor.options(gpus=2, timeout=0.05).submit(time.sleep, 60)
    assert isinstance(late.exception(), TimeoutError)
    assert both.submit(seen, executor.submit(int)).result()[0] == "5,GPU-abc"


@pytest.mark.slow
def test_more_than_exist_is_an_error(executor):
    with pytest.raises(zrt.errors.InvalidArgumentError, match="can see 2"):
        executor.submit(child_with, 3).result()
    with pytest.raises(zrt.errors.InvalidArgumentError, match="can see 2"):
        executor.options(gpus=3)
    for count in (-1, 0.5):
        with pytest.raises(zrt.errors.InvalidArgumentError, match="whole number"):
            executor.options(gpus=count)


@pytest.mark.slow
def test_a_child_that_can_never_get_a_gpu_fails(executor):
    one = executor.options(gpus=1)
    assert one.submit(child_with, 1).result()[0] == "GPU-abc"
    through_another = one.submit(child_with, 0, child_with, 2)
    with pytest.raises(zrt.errors.ResourceExhaustedError, match="can never get"):
        through_another.result()
    with one.actor(Holder) as holder, pytest.raises(zrt.errors.ResourceExhaustedError):
        holder.child().result()


@pytest.mark.slow
def test_of_two_parents_that_hold_up_each_other_only_one_fails(executor, tmp_path):
    def parent(name):
        (tmp_path / name).touch()
        while len(os.listdir(tmp_path)) < 2:
            time.sleep(0.005)
        return child_with(1)

    futures = [executor.options(gpus=1).submit(parent, name) for name in "ab"]
    concurrent.futures.wait(futures)
    assert sorted(future.exception() is None for future in futures) == [False, True]


@pytest.mark.slow
def test_shutdown_does_not_wait_for_an_actors_gpus(executor):
    holder = executor.options(gpus=2).actor(Holder)
    holder.seen().result()
    future = executor.options(gpus=1).submit(seen)
    executor.shutdown()
    assert isinstance(future.exception(), zrt.errors.ResourceExhaustedError)
