import queue
import threading

import pytest

from zrt.worker.scheduler import Scheduler


@pytest.fixture
def post():
    """Hands a function to a running scheduler, as a message handler would."""
    inbox = queue.SimpleQueue()

    def receive(timeout, spin):
        try:
            inbox.get(timeout=timeout)(scheduler)
        except queue.Empty:
            return

    scheduler = Scheduler(receive, lambda: None, most_running=4)
    threading.Thread(target=scheduler.run, daemon=True).start()
    return inbox.put


def test_a_slow_task_holds_up_neither_the_queue_nor_the_inbox(post):
    queued, heard, finished = threading.Event(), threading.Event(), threading.Event()

    def slow():
        if queued.wait(60) and heard.wait(60):
            finished.set()

    post(lambda scheduler: (scheduler.submit(slow), scheduler.submit(queued.set)))
    post(lambda _: heard.set())
    assert finished.wait(60)


def test_tasks_that_step_aside_are_not_bounded(post):
    barrier = threading.Barrier(41)

    def submit_all(scheduler):
        for _ in range(40):
            scheduler.submit(lambda: (scheduler.step_aside(), barrier.wait(60)))

    post(submit_all)
    assert barrier.wait(60) in range(41)


def test_endless_work_does_not_starve_the_inbox(post):
    heard = threading.Event()

    def again(scheduler):
        if not heard.is_set():
            scheduler.submit(lambda: again(scheduler))

    post(again)
    post(lambda _: heard.set())
    assert heard.wait(60)
