import queue
import threading

import pytest

from zrt.worker.scheduler import Scheduler


@pytest.fixture
def handle():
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


def test_a_slow_task_holds_up_neither_the_queue_nor_the_inbox(handle):
    queued, heard, finished = threading.Event(), threading.Event(), threading.Event()

    def slow():
        if queued.wait(60) and heard.wait(60):
            finished.set()

    handle(lambda scheduler: (scheduler.submit(slow), scheduler.submit(queued.set)))
    handle(lambda _: heard.set())
    assert finished.wait(60)


def test_tasks_that_enter_blocking_are_not_bounded(handle):
    barrier, arrivals = threading.Barrier(40), queue.SimpleQueue()

    def submit_all(scheduler):
        for _ in range(40):
            scheduler.submit(lambda: (scheduler.enter_blocking(), arrivals.put(barrier.wait(60))))

    handle(submit_all)
    assert sorted(arrivals.get(timeout=60) for _ in range(40)) == list(range(40))


def test_endless_work_does_not_starve_the_inbox(handle):
    heard = threading.Event()

    def again(scheduler):
        if not heard.is_set():
            scheduler.submit(lambda: again(scheduler))

    handle(again)
    handle(lambda _: heard.set())
    assert heard.wait(60)
