"""What must work when an executor's processes are on other hosts than its client.

Each check takes the cluster's target. It has two workers, which see the GPUs 0 and 1.
"""

import concurrent.futures
import itertools
import os

import numpy as np
import pytest

import zrt
from tests.graph_defs import eventually
from tools.soak import nested_work as work
from zrt.connection.status import status_report

MIB = 1 << 20
SIZE = MIB // 8


def on_each_worker(executor):
    return [executor.options(device=place) for place in dict.fromkeys(executor.maker.places)]


def nested_tasks(target):
    def sum_of_child_on(place):
        child = zrt.current_executor().options(device=place).submit(work.numbers, 0, SIZE)
        return child.result().sum()

    with zrt.Executor(target=target) as executor:
        for seed, worker in enumerate(on_each_worker(executor)):
            assert worker.submit(work.tree, seed, 3).result() == work.tree_answer(seed, 3)
            kept, negated = worker.submit(work.hand_over, np.arange(SIZE)).result()
            assert np.array_equal(kept.result(), -negated.result())
            for place in executor.maker.places:
                assert worker.submit(sum_of_child_on, place).result() == np.arange(SIZE).sum()
        assert "SIGKILL" in str(executor.submit(work.crash, 2).exception())
        late = executor.options(timeout=0.5).submit(work.wait_for_ever, 1)
        assert isinstance(late.exception(), TimeoutError)  # and its children hold up no shutdown


def shared_actors(target):
    def interpreters():
        return len(status_report(target).status.interpreters)

    with zrt.Executor(target=target) as executor:
        workers = on_each_worker(executor)
        assert all(worker.submit(os.getpid).result() for worker in workers)
        before, tally = interpreters(), workers[1].submit(work.make_tally).result()
        callers = [w.submit(work.call_tally, tally, n, 50) for n, w in enumerate(workers)]
        assert [caller.result() for caller in callers] == [list(range(1, 51))] * 2
        assert tally.total().result() == 100
        del tally
        eventually(lambda: interpreters() <= before)


def generators_and_maps(target):
    with zrt.Executor(target=target) as executor:
        for worker, function in zip(
            on_each_worker(executor), (work.items, work.relay), strict=True
        ):
            for ending, error in (("raise", KeyError), ("crash", zrt.errors.UnavailableError)):
                items = worker.iterate(function, 0, 100, ending)
                assert all(np.array_equal(next(items), work.item(0, n)) for n in range(100))
                with pytest.raises(error):
                    next(items)
            with worker.iterate(function, 1, 10**9) as endless:
                assert next(endless) == (1, 0)
        results = executor.map(
            lambda n: 1 / n, itertools.count(), ordered=False, return_exceptions=True
        )
        assert next(one for one in results if isinstance(one, Exception)).item_index == 0
        results.close()


def spilling(target):
    def kept():
        loads = status_report(target).loads.values()
        return [sum(figures) for figures in zip(*(load.values for load in loads), strict=True)]

    with zrt.Executor(target=target, memory_limit=8 * MIB) as executor:
        workers = on_each_worker(executor)
        futures = [workers[n % 2].submit(work.numbers, n, SIZE) for n in range(48)]
        concurrent.futures.wait(futures)
        held, _, spilled, limit = kept()
        spilled += executor.maker.memory.usage().spilled  # of a worker on the client's host
        assert held <= limit <= 8 * MIB and spilled >= 32 * MIB
        futures += [executor.put(work.numbers(n, SIZE)) for n in range(48, 64)]
        for worker in workers:
            assert all(worker.map(work.are_numbers, futures, range(64), itertools.repeat(SIZE)))
    assert executor.maker.memory.usage().held <= 9 * MIB
    assert all(work.are_numbers(future.result(), n, SIZE) for n, future in enumerate(futures))
    eventually(lambda: not any(kept()))


def gpus(target):
    class Holder:
        def seen(self):
            return os.environ["CUDA_VISIBLE_DEVICES"]

    with zrt.Executor(target=target) as executor:
        with pytest.raises(zrt.errors.InvalidArgumentError, match="can see 2"):
            executor.options(gpus=3)
        on_one = executor.options(device=executor.maker.places[1], gpus=1)
        first, second, third = (on_one.actor(Holder) for _ in range(3))
        assert sorted([first.seen().result(), second.seen().result()]) == ["0", "1"]
        waiting = third.seen()
        with second:
            name = second.seen().result()
            assert not waiting.done()
        assert waiting.result() == name


CHECKS = [nested_tasks, shared_actors, generators_and_maps, spilling, gpus]
