"""Past a limit of the runtime comes a refusal that states it, and the cluster carries on."""

import re

import numpy as np
import pytest

import zrt
from tests.faults.harness import ROOT, check_relay, relay
from zrt import errors
from zrt.analysis.facts import bodies
from zrt.analysis.graphdef import importing
from zrt.client import remote_session, run
from zrt.cluster import options
from zrt.graph import nesting
from zrt.master import service, worker_set
from zrt.transport.shm import leases


@pytest.mark.parametrize(
    "arguments",
    [
        {"workers": worker_set.MAX_WORKERS + 1},
        {"jobs": {"a": worker_set.MAX_WORKERS, "b": 1}},
        {"device_count": {"CPU": options.MAX_DEVICES_A_WORKER + 1}},
    ],
)
def test_too_large_a_cluster_is_refused(arguments):
    with pytest.raises(errors.InvalidArgumentError, match="256"):
        zrt.LocalCluster(**arguments)


def test_too_many_steps_in_flight_are_refused_until_one_ends(session, monkeypatch):
    monkeypatch.setattr(run, "MAX_STEPS_IN_FLIGHT", 50)
    wait = session.make_callable(zrt.FIFOQueue(1, np.int64).dequeue())
    futures = [wait.submit() for _ in range(50)]
    for one_more in (wait, wait.submit):
        with pytest.raises(errors.ResourceExhaustedError, match="50 steps"):
            one_more()
    assert futures[0].cancel()
    check_relay(session, *relay())


def open_too_many_sessions():
    with zrt.LocalCluster(1) as cluster:
        sessions = [zrt.Session(cluster.target, zrt.Graph()) for _ in range(3)]
        with pytest.raises(errors.ResourceExhaustedError, match="at most 3 open sessions"):
            zrt.Session(cluster.target, zrt.Graph())
        sessions[0].close()
        sessions[0].create(zrt.Graph())


@pytest.mark.slow
def test_too_many_sessions_are_refused_until_one_closes(launch):
    site = "import zrt.master.service as service; service.MAX_SESSIONS = 3"
    launch(open_too_many_sessions, site=site).finish()


@pytest.mark.parametrize(
    ("row", "limit"),
    [
        ("Nodes in a graph", importing.MAX_NODES),
        ("Calls, conds and loops", bodies.MAX_NESTING),
        ("Lists, tuples and dicts", nesting.MAX_NESTING),
        ("Workers", worker_set.MAX_WORKERS),
        ("Open sessions", service.MAX_SESSIONS),
        ("Steps in flight", run.MAX_STEPS_IN_FLIGHT),
        ("A worker's failed starts", worker_set.MAX_DEATHS_A_MINUTE),
        ("Unread messages", leases.MAX_LEASES),
        ("Plans that", remote_session.MAX_CACHED_PLANS),
    ],
)
def test_the_docs_state_the_limit_in_force(row, limit):
    page = (ROOT / "docs/limits.md").read_text()
    assert re.search(rf"^\| {row}[^|]*\|[^|]* {limit:,} ", page, re.MULTILINE)
