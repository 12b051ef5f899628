import itertools
import math

import pytest

from zrt import errors
from zrt.client.step import (
    Abandoned,
    Abort,
    Died,
    Failed,
    Halted,
    Reply,
    Step,
    Succeeded,
    Suspect,
    Tick,
)
from zrt.protocol.messages import LINGER_SECONDS

A, B, C = WORKERS = "abc"
BOOM = errors.InternalError("boom")


def test_a_step_succeeds_once_its_reporters_have():
    step = Step(WORKERS, reporters=[B, C])
    assert step.handle(Succeeded(C), 0) == []
    assert step.handle(Succeeded(B), 0) == [Reply(None)]
    assert step.handle(Failed(A, BOOM), 0) == []


def test_a_root_aborts_the_rest_and_outlives_an_earlier_derived_error():
    step = Step(WORKERS, WORKERS)
    assert step.handle(Halted(B), 0) == []
    assert step.handle(Failed(A, BOOM), 0) == [Abort({C})]
    assert step.handle(Halted(C), 0) == [Reply(BOOM)]


def test_a_silent_worker_delays_the_root_only_briefly_and_is_suspected():
    step = Step([A, B], [A, B], deadline=100)
    step.handle(Failed(A, BOOM), 1)
    assert step.wake_at == 1 + LINGER_SECONDS
    assert step.handle(Tick(), 1) == []
    assert step.handle(Tick(), step.wake_at) == [Suspect({B}), Reply(BOOM)]
    assert step.wake_at == math.inf


def test_a_deadline_lists_what_each_worker_was_doing():
    step = Step(WORKERS, WORKERS, deadline=5, timeout=2)
    step.handle(Succeeded(A), 4)
    assert step.handle(Tick(), 5) == [Abort({B, C})]
    step.handle(Halted(B, ("running 'slow'",)), 5)
    error = step.handle(Tick(), 6)[-1].error
    assert isinstance(error, errors.DeadlineExceededError)
    assert error.message.splitlines()[:2] == [
        "The run did not finish within 2 s. Pending:",
        "  b: running 'slow'",
    ]
    assert "c: does not answer" in error.message


def test_results_that_cross_the_abort_are_kept():
    step = Step([A], [A], deadline=5)
    step.handle(Tick(), 5)
    assert step.handle(Succeeded(A), 5) == [Reply(None)]


def test_an_abandoned_step_waits_for_no_one():
    cancelled = errors.CancelledError("no longer wanted")
    assert Step([A], [A]).handle(Abandoned(cancelled), 0) == [
        Abort({A}, wants_answer=False),
        Suspect({A}),
        Reply(cancelled),
    ]


def test_several_roots_are_listed_with_their_ends_and_a_death_first():
    step = Step([A, B], [A, B])
    step.handle(Failed(A, errors.InternalError("x" * (1 << 20) + "the end")), 0)
    ((error,),) = step.handle(Died(B, errors.UnavailableError("died")), 0)
    assert isinstance(error, errors.UnavailableError)
    assert error.message.startswith("2 root errors:\n(1) UNAVAILABLE: died\n(2) INTERNAL: xx")
    assert error.message.endswith("the end")
    assert len(error.message) < 10_000


def test_a_death_outlives_an_earlier_report_of_a_missing_tensor():
    step, death = Step([A, B], [B]), errors.UnavailableError("killed by SIGKILL")
    assert step.handle(Failed(B, errors.UnavailableError("gone")), 0) == [Abort(frozenset([A]))]
    assert step.handle(Tick(), 1) == []
    assert step.handle(Died(A, death), 1) == [Reply(death)]


@pytest.mark.parametrize(("deadline", "end"), [(None, 2), (0.5, 0.58)])
def test_a_missing_tensor_is_the_error_if_no_death_explains_it(deadline, end):
    step, gone = Step([A], [A], deadline), errors.UnavailableError("gone")
    step.handle(Failed(A, gone), 0)
    assert step.wake_at == end
    assert step.handle(Tick(), end) == [Reply(gone)]


ANSWERS = {
    "reply": Succeeded,
    "derived": lambda worker: Halted(worker, ("waiting",)),
    "root": lambda worker: Failed(worker, errors.InternalError(f"root of {worker}")),
}


@pytest.mark.parametrize("kinds", list(itertools.product(ANSWERS, repeat=3)), ids="-".join)
def test_every_order_of_answers_and_deadline_gives_one_right_reply(kinds):
    answers = [ANSWERS[kind](worker) for kind, worker in zip(kinds, WORKERS, strict=True)]
    for events in itertools.permutations([*answers, "deadline", "linger"]):
        step, now, heard, instructions = Step(WORKERS, WORKERS, deadline=10), 0, [], []
        for event in events:
            if isinstance(event, str):
                now, event = max(now, 10) if event == "deadline" else now + 1, Tick()
            elif not step.over:
                heard.append(event)
            instructions += step.handle(event, now)

        (reply,) = [i for i in instructions if isinstance(i, Reply)]
        assert instructions[-1] is reply
        roots = [event.error.message for event in heard if isinstance(event, Failed)]
        if roots:
            assert isinstance(reply.error, errors.InternalError)
            assert all(root in reply.error.message for root in roots)
            assert "waiting" not in reply.error.message
        elif [type(event) for event in heard] == [Succeeded] * 3:
            assert reply.error is None
        else:
            assert isinstance(reply.error, errors.DeadlineExceededError)
        aborted = [worker for i in instructions if isinstance(i, Abort) for worker in i.workers]
        assert len(aborted) == len(set(aborted))
        assert set(aborted) | {event.worker for event in heard} == set(WORKERS)
