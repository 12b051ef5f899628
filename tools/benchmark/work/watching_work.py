"""What it costs a job that it can be watched, and that it is."""

import collections
import os
import signal
import statistics
import sys
import time
import timeit
from functools import partial
from types import SimpleNamespace
from typing import Any

from tools.benchmark import timing, usage
from tools.benchmark.measures import Bench
from tools.benchmark.work.workloads import Case, Work, expect, values

_TURN_SECONDS = 5  # times the row's time: the page asks once a second
_PAIRS = 3
_SETTLE_SECONDS = 0.5
# For each task, in its client and in its process, whether or not anything is recorded.
_ALWAYS = """
counts = status.counts[task.name]
if task.item < 0: first = counts[0]
counts[0] += 1
status.fields[6] = task.item
"""


def _stream(executor: Any, count: int) -> timing.Sample:
    echo = sys.modules["__main__"].echo

    def step(numbers: range) -> list[int]:
        return [future.result() for future in [executor.submit(echo, n) for n in numbers]]

    rounds = (range(int(x), int(x) + count) for x in values())
    cases = (Case((numbers,), expect(numbers)) for numbers in rounds)
    return partial(timing.time_step, Work(step, cases, count))


def _switch_recording(is_on: bool) -> int:
    from zrt.calls.status import process

    for method in ("begin", "end"):
        vars(process.own).pop(method, None)
        if not is_on:
            setattr(process.own, method, slice)  # it takes any arguments, and runs no Python
    time.sleep(0.002)  # so that another process takes the next
    return os.getpid()


def unwatched(count: int, bench: Bench) -> float:
    import zrt

    with zrt.Executor(bench.workers) as executor:
        stream, runtime = _stream(executor, count), executor.maker
        stream()

        def sample(is_on: bool) -> float:
            switched = collections.Counter[int]()
            while len(switched) < bench.workers:
                futures = [executor.submit(_switch_recording, is_on) for _ in range(bench.workers)]
                switched.update(future.result() for future in futures)
            runtime.scheduler.tally = runtime.status if is_on else None
            runtime.status.is_due = not is_on
            return stream()

        medians = timing.take_turns(
            {s: partial(sample, s == "on") for s in ("on", "off")}, bench.seconds
        )
        names = {"status": runtime.status, "task": SimpleNamespace(name="echo", item=-1)}
        always = min(timeit.repeat(_ALWAYS, number=10_000, globals=names)) / 10_000
    return medians["on"] / (medians["off"] - always)


def watched(count: int, bench: Bench) -> float:
    """Means and not medians, since the cost comes in bursts."""
    import zrt
    from tools.screenshot.browser import dashboard, new_page

    with zrt.Executor(bench.workers) as executor:
        stream = _stream(executor, count)
        stream()

        def turn() -> float:
            end, samples = time.monotonic() + _TURN_SECONDS * bench.seconds, [stream()]
            while time.monotonic() < end:
                samples.append(stream())
            return statistics.fmean(samples)

        with dashboard() as server, new_page() as page:
            page.goto(server.address)
            page.locator("nav a", has_text=str(os.getpid())).first.click()
            page.locator("#processes canvas").first.wait_for()
            ratios = []
            for _ in range(_PAIRS):
                with_page = turn()
                page.click("#pause")
                server.send_signal(signal.SIGSTOP)
                ratios.append(with_page / turn())
                server.send_signal(signal.SIGCONT)
                page.click("#pause")
    return statistics.median(ratios)


def idle_cpu(bench: Bench) -> float:
    import zrt

    with zrt.Executor(bench.workers) as executor:
        _stream(executor, 100)()
        time.sleep(_SETTLE_SECONDS)
        return usage.cpu_share(2 * bench.seconds)
