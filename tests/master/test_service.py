"""The master with no sockets and no processes: messages and times in, messages and kills out."""

import types

import pytest

from zrt.calls.limits import grace_seconds
from zrt.framework import errors
from zrt.master.service import Master
from zrt.master.worker_set import (
    MAX_DEATHS_A_MINUTE,
    MAX_FAILED_STARTS,
    START_TIMEOUT_SECONDS,
    Layout,
    WorkerSet,
)
from zrt.protocol import messages
from zrt.transport.endpoint import Envelope

CLIENT = "local/client"


class FakeProcess:
    host, pid, was_killed = "host", 1, False

    def __init__(self, inbox):
        self.address = f"local/{inbox}"

    def follow(self, on_ready, on_exit):
        pass

    def kill(self):
        self.was_killed = True


class Harness:
    """It is the master's endpoint too."""

    folder = "/nowhere"

    def __init__(self):
        self.sent, self.processes = [], []
        self.master = Master(self, WorkerSet(Layout({"job": 1}, 1, 1), self.launch))
        self.master.start(0)

    def launch(self, task, inbox):
        self.processes.append(FakeProcess(inbox))
        return self.processes[-1]

    def inbox(self, name, message_type):
        return types.SimpleNamespace(address=f"local/{name}")

    def on_undelivered(self, callback):
        pass

    def watch(self, address, on_gone):
        pass

    def send(self, to, message, tensors=()):
        self.sent += [(address, message) for address in ([to] if isinstance(to, str) else to)]

    @property
    def worker(self):
        return self.processes[-1].address

    def tell(self, message, now=0):
        """Gives what the master sent in answer."""
        self.sent = []
        self.master.handle(Envelope(message, [], None), now)
        return self.sent

    def worker_info(self):
        ((_, answer),) = self.tell(messages.Describe(1, CLIENT))
        return answer.body.workers[0]


@pytest.fixture
def harness():
    harness = Harness()
    harness.tell(messages.Ready(harness.worker))
    assert harness.worker_info().ready
    return harness


def test_a_death_in_the_first_start_ends_the_master():
    harness = Harness()
    with pytest.raises(errors.UnavailableError, match="on host exited with code 1"):
        harness.tell(messages.Gone(harness.worker, "exited with code 1."))


def test_a_dead_worker_is_replaced_and_clients_and_the_replacement_hear_why(harness):
    old, death = harness.worker, "Worker /job:job/replica:0/task:0 on host crashed."
    assert harness.tell(messages.Gone(old, "crashed.")) == [(CLIENT, messages.Gone(old, death))]
    assert harness.worker != old and not harness.worker_info().ready
    told = harness.tell(messages.Ready(harness.worker))
    assert told == [(harness.worker, messages.MarkLost(death, (), {}))]


def test_a_suspect_is_killed_after_the_grace_period_unless_it_answers(harness):
    worker, grace = harness.worker, grace_seconds()
    ((asked, question),) = harness.tell(messages.Suspect((worker,)), now=100)
    assert asked == worker and isinstance(question, messages.Describe)
    harness.tell(messages.Answer(0, worker), now=101)
    harness.master.tick(100 + grace)
    harness.tell(messages.Suspect((worker,)), now=200)
    assert harness.tell(messages.Suspect((worker,)), now=201) == []
    harness.master.tick(199.9 + grace)
    assert not harness.processes[0].was_killed
    harness.master.tick(200 + grace)
    assert harness.processes[0].was_killed
    ((_, gone),) = harness.tell(messages.Gone(worker, "was killed."))
    assert f"ignored an abort for {grace:g} s, so it was killed" in gone.cause


def test_a_replacement_that_never_starts_is_killed_and_in_the_end_given_up(harness):
    harness.tell(messages.Gone(harness.worker, "crashed."))
    for attempt in range(1, MAX_FAILED_STARTS + 1):
        harness.master.tick(now := attempt * START_TIMEOUT_SECONDS)
        assert harness.processes[-1].was_killed
        ((_, gone),) = harness.tell(messages.Gone(harness.worker, "was killed."), now)
    assert "failed to start 3 times in a row" in gone.cause and "did not start" in gone.cause
    assert harness.worker_info().pid is None


@pytest.mark.parametrize(("pause", "is_given_up"), [(1, True), (4, False)])
def test_a_worker_is_given_up_only_if_its_deaths_come_within_a_minute(harness, pause, is_given_up):
    for death in range(MAX_DEATHS_A_MINUTE):
        harness.tell(messages.Ready(harness.worker))
        harness.tell(messages.Gone(harness.worker, "crashed."), now=death * pause)
    assert (harness.worker_info().pid is None) == is_given_up


def test_a_request_for_a_closed_session_is_answered_with_an_error(harness):
    ((to, answer),) = harness.tell(messages.MakePlan(7, CLIENT, 99, 1, (), (), ()))
    assert (to, answer.call, answer.failure.code) == (CLIENT, 7, errors.Code.FAILED_PRECONDITION)


def test_a_client_that_is_gone_hears_no_more(harness):
    harness.tell(messages.Gone(CLIENT))
    assert harness.tell(messages.Gone(harness.worker, "crashed.")) == []
