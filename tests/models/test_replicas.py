"""What a model's calls see of a restore, a close and a worker's death."""

import concurrent.futures
import os
import shutil
import signal

import pytest

import zrt
from tests.graph_defs import eventually, loads
from tests.models.counter import DATA, FRESH, TRAINED, state
from zrt import errors
from zrt.models.loading import Runner

COUNTER, CHECKPOINT = DATA / "counter", DATA / "checkpoints" / "root"
FOREVER = 2**60


def kill(cluster, *tasks):
    pids = cluster.pids
    for task in tasks:
        os.kill(pids[f"/job:localhost/replica:0/task:{task}"], signal.SIGKILL)
    cluster.pids  # noqa: B018 (it waits until the master knows)


def healthy(model):
    return [not replica.is_lost() for replica in model._deployment.replicas().replicas]


def is_closed(model):
    error = model.signatures["get"].submit(word=1).exception()
    return "closed" in error.message


@pytest.fixture
def threads():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        yield pool


@pytest.mark.parametrize("replicas", [1, 2])
def test_close_lets_running_and_waiting_calls_finish(cluster, replicas):
    with zrt.load_saved_model(COUNTER, cluster.target, replicas=replicas) as model:
        calls = [model.signatures["spin"].submit(turns=2000 + n) for n in range(6)]
    assert [call.result(0)["n"] for call in calls] == [2000 + n for n in range(6)]


def test_close_waits_for_another_threads_call_and_refuses_new_ones(cluster, threads):
    model = zrt.load_saved_model(COUNTER, cluster.target)
    call = threads.submit(model.signatures["spin"], turns=FOREVER)
    eventually(lambda: any(load.steps for load in loads(cluster.target)))
    closing = threads.submit(model.close)
    eventually(lambda: is_closed(model))
    assert not concurrent.futures.wait([call, closing], 0.05).done
    model.close(cancel_calls=True)
    assert isinstance(call.exception(), errors.CancelledError)
    closing.result()


def test_ctrl_c_in_a_with_block_cancels_the_calls(cluster):
    with pytest.raises(KeyboardInterrupt), zrt.load_saved_model(COUNTER, cluster.target) as model:
        call = model.signatures["spin"].submit(turns=FOREVER)
        raise KeyboardInterrupt
    assert isinstance(call.exception(), errors.CancelledError)


def test_a_restore_waits_for_earlier_calls_and_later_ones_wait_for_it(cluster, threads):
    with zrt.load_saved_model(COUNTER, cluster.target) as model:
        earlier = model.signatures["spin"].submit(turns=FOREVER)
        restoring = threads.submit(model.restore, CHECKPOINT)
        eventually(lambda: model._deployment.replicas().replicas[0]._update)
        with pytest.raises(errors.DeadlineExceededError):
            model.signatures["get"].options(timeout=0.05)(word="b")
        assert not restoring.done()
        earlier.cancel()
        assert state(model) == TRAINED
        restoring.result()


def test_an_interrupted_restore_leaves_no_replica_behind(cluster, monkeypatch):
    def interrupt_the_second(*arguments, run=Runner.__call__, seen=[]):  # noqa: B006
        seen.append(None)
        if len(seen) == 2:
            raise KeyboardInterrupt
        return run(*arguments)

    with zrt.load_saved_model(COUNTER, cluster.target, replicas=3) as model:
        monkeypatch.setattr(Runner, "__call__", interrupt_the_second)
        with pytest.raises(KeyboardInterrupt):
            model.restore(CHECKPOINT)
        assert [state(model) for _ in range(6)] == [TRAINED] * 6


@pytest.mark.slow
def test_a_lost_replica_takes_no_call_and_is_refilled_from_a_healthy_one(tmp_path, caplog):
    folder, other = (shutil.copytree(COUNTER, tmp_path / name) for name in "ab")
    with zrt.LocalCluster(workers=2) as cluster:
        model, stranded = (
            zrt.load_saved_model(path, cluster.target, replicas=2) for path in (folder, other)
        )
        for each in (model, stranded):
            each.restore(CHECKPOINT)
        shutil.rmtree(folder / "variables")
        (other / "assets" / "words.txt").write_text("c\na\nb\n")

        calls = [model.signatures["spin"].submit(turns=5000 + n) for n in range(4)]
        kill(cluster, 0)
        assert [call.result()["n"] for call in calls] == [5000 + n for n in range(4)]
        assert [state(each) for each in [model, stranded] * 4] == [TRAINED] * 8
        stranded.save(tmp_path / "saved")
        eventually(lambda: all(healthy(model)) and "assets" in caplog.text)
        assert healthy(stranded).count(True) == 1

        kill(cluster, 1)  # now only the refilled replica has the state
        assert [state(model) for _ in range(4)] == [TRAINED] * 4
        with pytest.raises(errors.FailedPreconditionError, match="state was lost"):
            state(stranded)
        shutil.copy(COUNTER / "assets" / "words.txt", other / "assets")
        stranded.restore(COUNTER)
        assert [state(stranded) for _ in range(4)] == [FRESH] * 4
        eventually(lambda: all(healthy(stranded)))
