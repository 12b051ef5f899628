"""The scheduler alone: events go in, and what it asks of its driver is compared."""

import itertools

import pytest

from zrt import errors
from zrt.calls.scheduling.scheduler import Scheduler
from zrt.calls.scheduling.tasks import PAUSED, Flow, Process, Result, Settings, Task
from zrt.calls.scheduling.waits import Wait


class Driver:
    """A process in each of two places, "a" and "b". They start at the next `asked`."""

    def __init__(self):
        self.requests, self.starting, self.ids = [], [], itertools.count(1)
        self.scheduler = Scheduler(self, 2)
        for place in "ab":
            self.scheduler.processes.start(Process(place))
        self.asked()

    def start(self, process):
        self.starting.append(process)

    def stop(self, process, how):
        self.requests.append((process.place, how))

    def fits(self, process, task):
        return True

    def send(self, process, batch):
        self.requests.append((process.place, len(batch.tasks)))

    def recall(self, process, batch):
        self.requests.append((process.place, "recall"))

    def interrupt(self, process, batch):
        return False

    def submit(self, *inputs, on=None, parent=None, flow=None, **options):
        settings = Settings(allowed=on and frozenset(on), **options)
        task = Task(next(self.ids), "work", inputs=inputs, settings=settings)
        task.parent, task.flow = parent, flow
        self.scheduler.add(task)
        return task

    def asked(self, now=0):
        """The place of each new request, with a batch's number of tasks or another's name."""
        while self.starting:
            process = self.starting.pop(0)
            process.host = process.place
            self.scheduler.on_started(process)
        self.scheduler.on_tick(now)
        self.scheduler.dispatch(now)
        requests, self.requests = self.requests, []
        return requests

    def process(self, place):
        return next(p for p in self.scheduler.processes.all if p.place == place)

    def report(self, place, count, value=(b"small",)):
        results = [Result(list(value), host=place) for _ in range(count)]
        self.scheduler.on_outcomes(self.process(place), results, 1e-6)

    def finish(self, place, count, **options):
        self.report(place, count, **options)
        self.scheduler.on_batch_end(self.process(place), 0)

    def die(self, place, after, begun=1):
        self.report(place, after)
        self.scheduler.on_gone(self.process(place), "SIGKILL", begun)

    def wait(self, task, *tasks, needs_all=True, may_host=True):
        wait = Wait(task.process, task.process.batches[-1], list(tasks), needs_all, may_host)
        self.scheduler.waits.open[task] = wait


@pytest.fixture
def pool():
    return Driver()


@pytest.fixture
def batch(pool):
    """Five tasks that "a" has in one batch."""
    pool.submit(on="a")
    tasks = [pool.submit(on="a") for _ in range(9)]
    assert pool.asked() == [("a", 1)]  # how long they take is not known yet
    pool.finish("a", 1)
    assert pool.asked() == [("a", 5)]
    return tasks[:5]


def state(task):
    if task.outcome is None:
        return "running" if task.has_begun() else "pending"
    return "failed" if task.outcome.error else "finished"


def test_a_slow_batch_is_recalled_and_gives_back_what_has_not_started(pool, batch):
    assert pool.asked(now=1) == [("a", "recall")]
    pool.report("a", 2)
    pool.scheduler.on_last_task(pool.process("a"))
    assert list(map(state, batch)) == ["finished", "finished", "running", "pending", "pending"]


def test_a_death_fails_only_the_task_that_was_running(pool, batch):
    pool.die("a", after=2)
    assert list(map(state, batch)) == ["finished", "finished", "failed", "pending", "pending"]
    assert "SIGKILL" in str(batch[2].outcome.error)


def test_without_a_journal_no_task_of_the_batch_is_run_twice(pool, batch):
    pool.die("a", after=0, begun=5)
    assert list(map(state, batch)) == ["failed"] * 5


def test_an_abort_in_a_batch_spares_the_process_if_that_task_had_not_begun(pool, batch):
    assert pool.scheduler.act(batch[3], "abort")
    assert pool.asked() == [("a", "recall")]
    pool.scheduler.on_last_task(pool.process("a"))
    assert pool.asked() == [] and state(batch[0]) == "running"


def test_retries_are_counted(pool):
    task = pool.submit(on="a", retries=2)
    for _ in range(3):
        assert pool.asked() == [("a", 1)] and task.outcome is None
        pool.die("a", after=0)
    assert pool.asked() == [] and isinstance(task.outcome.error, errors.UnavailableError)


def test_a_timeout_counts_from_the_start_of_its_task_and_replaces_its_process(pool):
    pool.submit(on="a")
    task, first = pool.submit(on="a", timeout=5), pool.process("a")
    assert pool.asked() == [("a", 1)]
    pool.finish("a", 1)
    assert pool.asked(now=100) == [("a", 1)]
    assert pool.asked(now=104) == []
    assert pool.asked(now=105) == [("a", "abort")]
    assert isinstance(task.outcome.error, TimeoutError) and pool.process("a") is not first


def test_an_error_passes_down_a_chain_deeper_than_the_stack(pool):
    last = first = pool.submit(on="a")
    for _ in range(3000):
        last = pool.submit(last)
    assert pool.asked() == [("a", 1)]
    pool.die("a", after=0)
    assert pool.asked() == [] and last.outcome is first.outcome


@pytest.mark.parametrize(("large", "small"), ["ab", "ba"])
def test_a_task_starts_on_the_host_of_its_large_input(pool, large, small):
    pool.submit(pool.submit(on=large), pool.submit(on=small))
    assert sorted(pool.asked()) == [("a", 1), ("b", 1)]
    pool.finish(large, 1, value=[bytearray()])
    pool.finish(small, 1)
    assert pool.asked() == [(large, 1)]


@pytest.fixture
def parent(pool):
    """It runs in "a", and "b" is busy too."""
    parent, _ = pool.submit(on="a"), pool.submit(on="b")
    pool.asked()
    return parent


def test_a_waiting_task_runs_the_child_that_it_needs_and_no_other(pool, parent):
    other, child = pool.submit(parent=parent), pool.submit(parent=parent)
    pool.wait(parent, child)
    assert pool.asked() == [("a", 1)] and [state(child), state(other)] == ["running", "pending"]
    pool.die("a", after=0)
    assert [state(parent), state(child), state(other)] == ["failed", "failed", "pending"]


@pytest.mark.parametrize("options", [{"timeout": 9}, {"retries": 1}, {"on": "ab"}])
def test_a_child_with_options_gets_an_extra_process_which_later_ends(pool, parent, options):
    child = pool.submit(parent=parent, **options)
    pool.wait(parent, child)
    assert pool.asked() == [] and not pool.starting
    assert pool.asked(now=1) == [] and pool.asked(now=1) == [("a", 1)]
    extra = child.process
    assert extra is not parent.process
    pool.scheduler.on_outcomes(extra, [Result([b""])])
    pool.scheduler.on_batch_end(extra, 1)
    pool.submit()
    assert pool.asked(now=1) == []  # the parent has its place again
    assert pool.asked(now=9) == [("a", "close")]


def test_a_generator_keeps_its_process_and_goes_on_when_its_reader_catches_up(pool):
    task = pool.submit(on="a", flow=Flow())
    assert pool.asked() == [("a", 1)]
    task.flow.made = 64
    pool.scheduler.on_outcomes(task.process, [PAUSED])
    pool.scheduler.on_batch_end(pool.process("a"), 0)
    assert pool.asked() == [] and pool.process("a") not in pool.scheduler.dispatcher.free
    task.flow.taken = 32
    pool.scheduler.resume(task)
    assert pool.asked() == [("a", 1)]
