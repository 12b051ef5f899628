"""A client whose tasks also submit tasks, share actors, yield items and outgrow its memory."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tools.soak import nested_work as work
from tools.soak.checks import require
from tools.soak.tasks import Future, TaskClient
from zrt import errors
from zrt.pool.executor import runtime_of

_SIZES = (200, 4000, 12_000, 40_000, 130_000)  # int64 elements: each way that a value is kept
_VALUES_HELD = 60  # about twice the limit
_MAX_ITEMS = 200
_MAX_CALLS = 60
_IDLE_SECONDS = 40


class NestedClient(TaskClient):
    def __init__(self, target: str, workers: int, seed: int, number: int) -> None:
        super().__init__(target, workers, seed, number)
        self._values: collections.deque[tuple[Future, int, int]] = collections.deque()
        self._tally: Any = None
        self._callers = itertools.count()
        self._actions += [self._tree, self._hand_over, self._share, self._iterate, self._spill]
        self._actions.append(self._gather)
        self._faults["timeout"].append(self._time_out_tree)
        self._faults["cancel"].append(self._abort_tree)
        self._faults["crash"] += [self._crash_child, self._crash_generator]

    def _replace_processes(self) -> None:
        """And see that no task was left behind, such as the child of one that was aborted."""
        super()._replace_processes()
        runtime, limit = runtime_of(self._executor), time.monotonic() + _IDLE_SECONDS
        if self._may_lose:
            self._tally = None
        while left := list(runtime.scheduler.unfinished.values()):
            require(time.monotonic() < limit, f"tasks were left behind: {left}")
            time.sleep(0.005)

    def let_go(self, keep: int) -> None:
        super().let_go(keep)
        while not keep and self._values:  # after the shutdown
            future, seed, size = self._values.pop()
            require(work.are_numbers(future.result(), seed, size), "a value did not last")

    def _seed(self) -> int:
        return int(self._random.integers(1 << 32))

    def _tree(self) -> None:
        seed, depth = self._seed(), int(self._random.integers(1, 5))
        with self._interruptible():
            future = self._executor.submit(work.tree, seed, depth)
            if self._is_right(future, self._may_lose):
                require(future.result() == work.tree_answer(seed, depth), "a tree has a wrong sum")
                self._outcomes["right, nested"] += future.result()[0] - 1

    def _gather(self) -> None:
        seed, size = self._seed(), int(self._random.choice(_SIZES))
        with self._interruptible():
            future = self._executor.submit(work.gather, seed, size)
            if self._is_right(future, self._may_lose):
                require(future.result(), "a task read a wrong value")

    def _hand_over(self) -> None:
        array = self._draw_array()
        with self._interruptible():
            parent = self._executor.submit(work.hand_over, array)
            futures = parent.result() if self._is_right(parent, self._may_lose) else []
            rights = [self._is_right(future, self._may_lose) for future in futures]
        for future, is_right, sign in zip(futures, rights, (1, -1), strict=False):
            if is_right:
                self._check_array(future.result(), sign * array)

    def _share(self) -> None:
        """Two tasks and the client call an actor, which a task has made."""
        if self._tally is None or self._random.random() < 0.02:
            made = self._executor.submit(work.make_tally)
            if not self._is_right(made, self._may_lose):
                return
            self._tally = made.result()
        count, callers = int(self._random.integers(1, _MAX_CALLS)), self._callers
        with self._interruptible():
            submit, own = self._executor.submit, next(callers)
            tasks = [submit(work.call_tally, self._tally, next(callers), count) for _ in range(2)]
            calls = [self._tally.note(own) for _ in range(count)]
            rights = [self._is_right(future, self._may_lose) for future in (*tasks, *calls)]
        if not all(rights):
            self._tally = None
            return
        seen = [*(task.result() for task in tasks), [call.result() for call in calls]]
        require(seen == [list(range(1, count + 1))] * 3, "an actor's calls were out of order")
        self._outcomes["right, to a shared actor"] += 2 * count

    def _iterate(self) -> None:
        seed, count = self._seed(), int(self._random.integers(_MAX_ITEMS))
        wanted = count + 1 if seed % 3 else int(self._random.integers(count + 1))
        ending = "raise" if seed % 5 == 0 else ""
        with self._interruptible(), self._unless_lost():
            if self._tally is not None and seed % 7 == 0:
                items, ending = self._tally.items.iterate(seed, count), ""
            else:
                items = self._executor.iterate(
                    (work.items, work.relay)[seed % 2], seed, count, ending
                )
            self._read(items, seed, min(wanted, count))
            if wanted > count:
                try:
                    require(next(items, None) is None and not ending, "a generator ended wrongly")
                except KeyError as error:
                    require(ending and error.args == (seed,), f"no cause: {error!r}")
            elif seed % 2:
                items.close()

    def _read(self, items: Iterator[Any], seed: int, count: int) -> None:
        for index in range(count):
            require(np.array_equal(next(items), work.item(seed, index)), "an item is wrong")
            self._outcomes["right, an item"] += 1

    @contextlib.contextmanager
    def _unless_lost(self) -> Iterator[None]:
        try:
            yield
        except errors.OpError as error:
            self._note_death(error, self._may_lose)

    def _spill(self) -> None:
        """Hold some more values, and read older ones, here or in a task."""
        executor, values = self._executor, self._values
        for _ in range(4):
            seed, size = self._seed(), int(self._random.choice(_SIZES))
            with self._interruptible():
                is_put = seed % 3 == 0
                future = (
                    executor.put(work.numbers(seed, size))
                    if is_put
                    else executor.submit(work.numbers, seed, size)
                )
                if not self._is_right(future, self._may_lose):
                    continue
            values.append((future, seed, size))
            future, seed, size = values[self._random.integers(len(values))]
            with self._interruptible():
                if self._random.random() < 0.5:
                    require(work.are_numbers(future.result(), seed, size), "a value has changed")
                elif self._is_right(
                    check := executor.submit(work.are_numbers, future, seed, size), self._may_lose
                ):
                    require(check.result(), "a value reached a task changed")
        while len(values) > _VALUES_HELD:
            values.popleft()
        usage = runtime_of(executor).memory.usage()
        require(usage.spilled or usage.held < 2 * usage.limit, f"nothing is spilled: {usage}")

    # Faults

    def _time_out_tree(self) -> Callable[[], None]:
        options = self._executor.options(timeout=0.001 + self._random.random() / 5)
        future = options.submit(work.wait_for_ever, 2)
        return lambda: self._expect(future, TimeoutError, "did not finish", "timed out")

    def _abort_tree(self) -> Callable[[], None]:
        future = self._executor.submit(work.wait_for_ever, 2)

        def finish() -> None:
            time.sleep(self._random.random() / 5)
            require(future.abort(), "a task could not be aborted")
            self._expect(future, concurrent.futures.CancelledError, "", "cancelled")

        return finish

    def _crash_child(self) -> Callable[[], None]:
        future = self._executor.submit(work.crash, 2)
        return lambda: self._expect(future, errors.UnavailableError, "SIGKILL", "crashed")

    def _crash_generator(self) -> Callable[[], None]:
        seed, count = self._seed(), int(self._random.integers(_MAX_ITEMS))
        items = self._executor.iterate((work.items, work.relay)[seed % 2], seed, count, "crash")

        def finish() -> None:
            self._read(items, seed, count)
            with contextlib.suppress(errors.UnavailableError):
                next(items, None)
                require(False, "a crash looked like a generator's end")
            self._outcomes["crashed"] += 1

        return finish
