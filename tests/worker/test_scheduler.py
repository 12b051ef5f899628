import queue
import threading

import pytest

from zrt.worker.scheduler import Scheduler


@pytest.fixture
def endpoint():
    """Hands a function to a running scheduler, as a message handler would."""
    inbox = queue.SimpleQueue()

    def receive(timeout, spin):
        try:
            inbox.get(timeout=timeout)(scheduler)
        except queue.Empty:
            return

    scheduler = Scheduler(receive, lambda: None, max_running=4)
    threading.Thread(target=scheduler.run, daemon=True).start()
    return inbox.put


def test_a_slow_task_holds_up_neither_the_queue_nor_the_inbox(endpoint):
    queued, heard, finished = threading.Event(), threading.Event(), threading.Event()

    def slow():
        if queued.wait(60) and heard.wait(60):
            finished.set()

    endpoint(lambda scheduler: (scheduler.submit(slow), scheduler.submit(queued.set)))
    endpoint(lambda _: heard.set())
    assert finished.wait(60)


def test_tasks_that_enter_blocking_are_not_bounded(endpoint):
    barrier = threading.Barrier(41)

    def submit_all(scheduler):
        for _ in range(40):
            scheduler.submit(lambda: (scheduler.enter_blocking(), barrier.wait(60)))

    endpoint(submit_all)
    assert barrier.wait(60) in range(41)


def test_endless_work_does_not_starve_the_inbox(endpoint):
    heard = threading.Event()

    def again(scheduler):
        if not heard.is_set():
            scheduler.submit(lambda: again(scheduler))

    endpoint(again)
    endpoint(lambda _: heard.set())
    assert heard.wait(60)
