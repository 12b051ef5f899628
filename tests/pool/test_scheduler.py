"""The scheduler alone: events go in, and the messages that come out are compared."""

import itertools

import pytest

from zrt import errors
from zrt.calls import surroundings
from zrt.calls.packer import PackedFunction
from zrt.calls.protocol import Finished, InterpreterInfo, Outcome, RunTasks
from zrt.pool.process import Process
from zrt.pool.scheduler import Scheduler
from zrt.pool.tasks import Kept, Settings, Task, TaskFuture

FUNCTION = PackedFunction("work", [b"function"], (), ())


class Cluster:
    """A process on each of two hosts, "a" and "b". They start at the next `sent`."""

    owner, address = 1, "client/inbox"
    setup = surroundings.setup_for(address, is_near=True, threads=None)

    def __init__(self):
        self.messages, self.starting, self.numbers = [], [], itertools.count()
        self.scheduler = Scheduler(self, None, None)
        for host in "ab":
            self.scheduler.start(Process(host))
        self.sent()

    def send(self, to, message, tensors):
        self.messages.append((to, message))

    def start(self, process):
        self.starting.append(process)

    def keep(self, worker, value):
        return Kept(worker, value)

    def quick_reply_to(self, task):
        return None

    def death_of(self, worker):
        return None

    def submit(self, *inputs, on=None, **options):
        future, settings = TaskFuture(self), Settings(allowed=on and frozenset(on), **options)
        future.task = Task(FUNCTION, [b""], (), list(inputs), settings, surroundings.current())
        future.task.future = future
        self.scheduler.add(future.task)
        return future

    def sent(self, now=0):
        """The host of each new message, with a batch's number of tasks or another's name."""
        while self.starting:
            host = (process := self.starting.pop(0)).task
            info = InterpreterInfo(f"{host}/python{next(self.numbers)}", f"{host}/worker", host, 1)
            self.scheduler.on_started(process, info)
        self.scheduler.on_tick(now)
        self.scheduler.dispatch(now)
        messages, self.messages = self.messages, []
        return [
            (to[0], len(m.tasks) if type(m) is RunTasks else type(m).__name__) for to, m in messages
        ]

    def progress(self, host, count, payload=None, running=False):
        process = next(p for p in self.scheduler.processes if p.task == host)
        outcomes = [Outcome(payload or [b"value"], 1, 2)] * count
        return Finished(self.owner, process.info.address, process.batch, outcomes, running)

    def finish(self, *arguments, **options):
        self.scheduler.on_finished(self.progress(*arguments, **options), [])

    def die(self, host, after, with_worker=False):
        progress = self.progress(host, after)
        self.scheduler.on_gone(progress.address, "SIGKILL", None if with_worker else progress)


@pytest.fixture
def pool():
    return Cluster()


@pytest.fixture
def batch(pool):
    """Five tasks that host "a" has in one batch."""
    pool.submit(on="a")
    futures = [pool.submit(on="a") for _ in range(9)]
    assert pool.sent() == [("a", 1)]  # how long they take is not known yet
    pool.finish("a", 1)
    assert pool.sent() == [("a", 5)]
    return futures[:5]


def states(futures):
    return [repr(future).split()[-1][:-1] for future in futures]


def test_a_slow_batch_is_recalled_and_gives_back_what_has_not_started(pool, batch):
    assert pool.sent(now=1) == [("a", "Recall")]
    pool.finish("a", 2, running=True)
    assert states(batch) == ["finished", "finished", "running", "pending", "pending"]


def test_a_death_fails_only_the_task_that_was_running(pool, batch):
    pool.die("a", after=2)
    assert states(batch) == ["finished", "finished", "failed", "pending", "pending"]
    assert "SIGKILL" in str(batch[2].exception())


def test_without_a_journal_no_task_of_the_batch_is_run_twice(pool, batch):
    pool.die("a", after=2, with_worker=True)
    assert states(batch) == ["failed"] * 5


def test_retries_are_counted(pool):
    future = pool.submit(on="a", retries=2)
    for _ in range(3):
        assert pool.sent() == [("a", 1)] and not future.done()
        pool.die("a", after=0)
    assert pool.sent() == [] and isinstance(future.exception(), errors.UnavailableError)


def test_a_timeout_counts_from_the_start_of_its_task(pool):
    pool.submit(on="a")
    future = pool.submit(on="a", timeout=5)
    assert pool.sent() == [("a", 1)]
    pool.finish("a", 1)
    assert pool.sent(now=100) == [("a", 1)]
    assert pool.sent(now=104) == []
    assert pool.sent(now=105) == [("a", "Interrupt")]
    assert isinstance(future.exception(), TimeoutError)


def test_an_error_passes_down_a_chain_deeper_than_the_stack(pool):
    last = first = pool.submit(on="a")
    for _ in range(3000):
        last = pool.submit(last)
    assert pool.sent() == [("a", 1)]
    pool.die("a", after=0)
    assert pool.sent() == [] and last.exception() is first.exception()


def test_a_task_starts_on_the_host_of_its_input(pool):
    value = pool.submit(on="a")
    pool.submit(value, pool.submit(on="b"))
    assert sorted(pool.sent()) == [("a", 1), ("b", 1)]
    pool.finish("a", 1, payload=7)
    pool.finish("b", 1)
    assert pool.sent() == [("a", 1), ("a", "Push")]


def test_a_task_stops_waiting_for_the_value_of_a_dead_worker(pool):
    reader = pool.submit(pool.submit(on="a"), on="b")
    pool.sent()
    pool.finish("a", 1, payload=7)
    assert pool.sent() == [("b", 1), ("a", "Push")]
    pool.scheduler.on_gone("a/worker", "SIGKILL", None)
    assert pool.sent() == [("b", "Interrupt")]
    assert "value of a future was lost" in str(reader.exception())
