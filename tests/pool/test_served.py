"""An executor whose cluster is reached over TCP, so that large values stay on the workers."""

import contextlib
import os
import signal
import subprocess
import time
from unittest import mock

import numpy as np
import pytest

import zrt
from tests.cli.test_serve import ROOT, ZRT, serving
from tests.graph_defs import eventually
from tests.pool.far_checks import CHECKS
from zrt.connection.status import status_report
from zrt.transport.endpoint import Endpoint

LARGE = 1 << 18


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    with contextlib.ExitStack() as life:
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="0,1"):
            server = life.enter_context(serving(tmp_path_factory.mktemp("serve") / "zrt.json"))
        yield server.target


@pytest.fixture
def executor(target):
    with zrt.Executor(target=target) as executor:
        yield executor


def kept(target):
    return sum(load.resources for load in status_report(target).loads.values())


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
def test_the_whole_runtime_works_over_tcp(target, check, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    check(target)


def test_values_stay_on_the_workers_until_their_last_future_goes(executor, target, monkeypatch):
    sent, send = [], Endpoint.send

    def counting(self, to, message, tensors=(), **options):
        sent.extend(tensor.nbytes for tensor in tensors)
        return send(self, to, message, tensors, **options)

    monkeypatch.setattr(Endpoint, "send", counting)
    first = executor.options(device="/task:0").submit(np.arange, LARGE)
    second = executor.options(device="/task:1").submit(np.add, first, first)
    assert executor.submit(np.sum, second).result() == LARGE * (LARGE - 1)
    assert sum(sent) < LARGE and kept(target) == 2
    del first
    eventually(lambda: kept(target) == 1)
    executor.shutdown()
    eventually(lambda: kept(target) == 0)
    assert np.array_equal(second.result(), 2 * np.arange(LARGE))


def test_a_value_outlasts_the_process_that_made_it(executor):
    on_first = executor.options(device="/task:0")
    value = on_first.submit(np.ones, LARGE)
    assert "exited with code 3" in str(on_first.submit(os._exit, 3).exception())
    assert on_first.submit(np.sum, value).result() == value.result().sum() == LARGE


def test_a_value_is_lost_with_its_worker_unless_it_was_fetched(executor, target):
    lost, fetched = (executor.options(device="/task:1").submit(np.ones, LARGE) for _ in range(2))
    assert lost.exception() is None and fetched.result().all()
    os.kill(status_report(target).status.workers[1].pid, signal.SIGKILL)
    for future in (executor.submit(np.sum, lost), lost):
        with pytest.raises(zrt.errors.UnavailableError, match=r"lost.*SIGKILL"):
            future.result()
    assert executor.submit(np.sum, fetched).result() == LARGE


@pytest.mark.slow
def test_status_follows_the_tasks_in_a_narrow_terminal_until_ctrl_c(executor, target):
    def states():
        """Of the interpreters, in the next table."""
        while "\x1b[2J" not in screen.readline():
            pass
        lines = list(iter(screen.readline, "\n"))
        assert max(map(len, lines)) <= 81
        return sorted(line.split()[-1] for line in lines if "interpreter" in line)

    ours, theirs = os.openpty()
    command, environment = [*ZRT, "status", "--watch", target], os.environ | {"COLUMNS": "80"}
    with (
        open(ours) as screen,
        subprocess.Popen(command, cwd=ROOT, env=environment, stdout=theirs) as watch,
    ):
        os.close(theirs)
        try:
            eventually(lambda: states() == ["idle", "idle"])
            task = executor.submit(time.sleep, 60)
            eventually(lambda: states() == ["busy", "idle"])
            task.abort()
        finally:
            watch.send_signal(signal.SIGINT)
    assert watch.returncode == 0
