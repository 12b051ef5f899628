import os
import shutil
import signal

import numpy as np
import pytest

import zrt
from tests.graph_defs import eventually, loads
from tests.models.counter import DATA, FRESH, TRAINED, state
from zrt import errors

COUNTER = DATA / "counter"
FOREVER = 2**60


def workers_in_use(cluster):
    return [index for index, load in enumerate(loads(cluster.target)) if load.plans]


@pytest.fixture
def idle(cluster):
    eventually(lambda: not workers_in_use(cluster))
    return cluster


def test_submit_map_and_timeouts(cluster):
    with zrt.load_saved_model(COUNTER, cluster.target) as model:
        get, train, spin = (model.signatures[name] for name in ["get", "train", "spin"])
        assert get.submit(word="c").result()["id"] == 2
        assert "no input 'wrod'" in get.submit(wrod="c").exception().message
        assert [out["id"] for out in get.map({"word": w} for w in "cbad")] == [2, 1, 0, -1]
        assert [out["w"][0] for out in train.map({"x": x} for x in range(4))] == [2, 5, 12, 27]
        with pytest.raises(errors.InvalidArgumentError, match="dict of inputs, not str"):
            list(get.map(["a"]))
        error, found = get.map([{"word": 1}, {"word": "a"}], return_exceptions=True)
        assert ("Cannot feed" in error.message, found["id"]) == (True, 0)
        hasty = spin.options(timeout=0.05)
        with pytest.raises(errors.DeadlineExceededError, match=r"0\.05 s"):
            hasty(turns=FOREVER)
        assert isinstance(hasty.submit(turns=FOREVER).exception(), errors.DeadlineExceededError)
        assert spin.submit(turns=FOREVER).cancel()
        assert spin(turns=3) == {"n": 3}
    with pytest.raises(errors.FailedPreconditionError, match="closed"):
        get(word="a")


def test_models_spread_over_the_workers(idle):
    models = [zrt.load_saved_model(COUNTER, idle.target) for _ in range(3)]
    assert workers_in_use(idle) == [0, 1, 2]
    get = models[0].signatures["get"]
    del models  # the first lives on in its signature
    eventually(lambda: len(workers_in_use(idle)) == 1)
    assert get(word="a")["id"] == 0


def test_a_model_follows_the_device_block(idle):
    with zrt.device("/task:2/cpu:1"), zrt.load_saved_model(COUNTER, idle.target) as model:
        assert state(model) == FRESH
        assert workers_in_use(idle) == [2]
    with zrt.device("/task:5"), pytest.raises(errors.InvalidArgumentError, match="'/task:5'"):
        zrt.load_saved_model(COUNTER, idle.target)


def test_a_call_goes_to_a_replica_that_is_free(idle):
    with zrt.load_saved_model(COUNTER, idle.target, replicas=2) as model:
        assert len(workers_in_use(idle)) == 2
        spin = model.signatures["spin"]
        first = spin.submit(turns=FOREVER)
        assert [out["n"] for out in spin.map({"turns": n} for n in range(5))] == [*range(5)]

        second = spin.submit(turns=FOREVER)
        waiting = spin.submit(turns=(turns := np.array(3)))
        turns[...] = 4
        assert spin.submit(turns=FOREVER).cancel()
        with pytest.raises(errors.DeadlineExceededError, match="all busy"):
            spin.options(timeout=0.05)(turns=1)
        assert first.cancel()
        assert waiting.result() == {"n": 3}
        assert "Cannot feed" in spin.submit(turns="many").exception().message
        model.close(cancel_calls=True)
    assert isinstance(second.exception(), errors.CancelledError)


def test_replicas_never_come_to_differ(cluster):
    with zrt.load_saved_model(COUNTER, cluster.target, replicas=2) as model:
        with pytest.raises(errors.FailedPreconditionError, match="replicas=1"):
            model.signatures["train"](x=5)
        model.restore(DATA / "checkpoints" / "root")
        assert [state(model) for _ in range(2)] == [TRAINED] * 2  # the free ones take turns
    with pytest.raises(errors.InvalidArgumentError, match="replicas must be from 1"):
        zrt.load_saved_model(COUNTER, cluster.target, replicas=0)


@pytest.mark.slow
def test_after_a_death_only_an_unchanged_model_reloads_itself(tmp_path):
    folder = shutil.copytree(COUNTER, tmp_path / "model")
    with zrt.LocalCluster(workers=1) as cluster:
        fresh, unused, trained = (zrt.load_saved_model(COUNTER, cluster.target) for _ in range(3))
        outdated = zrt.load_saved_model(folder, cluster.target)
        pair = zrt.load_saved_model(COUNTER, cluster.target, replicas=2)
        assert state(fresh) == FRESH
        trained.signatures["train"](x=5)
        trained.save(folder)
        os.kill(cluster.pids["/job:localhost/replica:0/task:0"], signal.SIGKILL)

        assert [state(model) for model in [fresh, pair, pair]] == [FRESH] * 3
        assert unused.signatures["train"](x=5)["w"].tolist() == TRAINED["w"]
        for model, cause in [(trained, "had changed"), (outdated, "no longer those")]:
            with pytest.raises(errors.FailedPreconditionError, match=f"SIGKILL.*{cause}.*restore"):
                state(model)
            with pytest.raises(errors.FailedPreconditionError, match=cause):
                model.save(tmp_path / "lost")
            model.restore(folder)
            assert state(model) == TRAINED
