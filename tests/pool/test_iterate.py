"""Generators and coroutines as tasks, and the ways in which `map` gives its results."""

import asyncio
import itertools
import os
import time

import numpy as np
import pytest

import zrt
from tests.graph_defs import eventually
from tests.transport.test_interrupts import interrupt_at
from zrt import errors
from zrt.framework.collector import collector_paused
from zrt.transport.shm import memory

LARGE = 1 << 18


def count(log=None):
    try:
        for n in itertools.count():
            if log:
                log.write_text(f"{n:9}")
            yield n
    finally:
        if log:
            log.with_suffix(".closed").touch()


def test_items_come_as_they_are_made(anywhere, gate):
    wait = gate.task()

    def slow():
        yield "first"
        yield wait(np.ones(LARGE))

    items = anywhere.iterate(slow)
    assert next(items) == "first"
    gate.open()
    assert memory.current().mappings.find(array := next(items)) and array.all()
    assert list(items) == []


@pytest.mark.parametrize("drops", [False, True])
def test_the_producer_waits_for_its_reader_and_is_closed_with_it(executor, tmp_path, drops):
    items = executor.iterate(count, log := tmp_path / "log")
    assert list(itertools.islice(items, 200)) == list(range(200))
    time.sleep(0.1)
    if drops:
        del items
        eventually(log.with_suffix(".closed").exists)
    else:
        items.close()
    assert log.with_suffix(".closed").exists() and int(log.read_text()) <= 200 + 64


@pytest.mark.parametrize("size", [1, LARGE])
def test_an_error_or_a_crash_comes_after_the_items_before_it(anywhere, size):
    def make(end):
        yield from (np.full(size, n) for n in range(20))
        end()

    for end, error in [(lambda: 1 / 0, ZeroDivisionError), (os.abort, errors.UnavailableError)]:
        items = anywhere.iterate(make, end)
        assert [next(items)[0] for _ in range(20)] == list(range(20))
        with pytest.raises(error):
            next(items)


@pytest.mark.slow
def test_generators_that_wait_for_their_reader_hold_up_nothing():
    with zrt.Executor(1) as single:
        pairs = zip(single.iterate(count), single.iterate(count), strict=True)
        assert list(itertools.islice(pairs, 150))[-1] == (149, 149)
        assert single.submit(lambda: sum(single.iterate(range, 300))).result() == sum(range(300))
    with pytest.raises(errors.CancelledError, match="shut down before the generator"):
        list(pairs)


@pytest.mark.slow
def test_closing_ends_a_generator_that_is_stuck(executor):
    def stuck():
        yield os.getpid()
        time.sleep(600)

    with executor.iterate(stuck) as items:
        assert next(items) != os.getpid()


def test_an_actor_takes_calls_while_its_generator_waits(executor):
    class Source:
        def numbers(self, stop):
            yield from range(stop)

        async def double(self, n):
            return await asyncio.sleep(0, 2 * n)

    with executor.actor(Source) as source:
        doubles = [source.double(n).result() for n in source.numbers.iterate(150)]
    assert doubles == list(range(0, 300, 2))


def test_a_coroutine_is_run_and_a_generator_is_sent_to_iterate(executor):
    async def letters():
        for letter in "ab":
            yield await asyncio.sleep(0, letter)

    assert executor.submit(asyncio.sleep, 0, "slept").result() == "slept"
    assert list(executor.iterate(letters)) == ["a", "b"]
    for function in (count, letters):
        with pytest.raises(TypeError, match=r"Use iterate\(\)"):
            executor.submit(function).result()


def test_an_unordered_map_gives_what_is_ready_even_of_an_endless_input(executor, gate):
    wait = gate.task()
    results = executor.map(lambda n: n or wait(n), itertools.count(), ordered=False)
    assert 0 not in list(itertools.islice(results, 500))
    gate.open()
    assert 0 in results


@pytest.mark.parametrize("options", [{}, {"chunksize": 4}, {"ordered": False}])
def test_a_maps_error_names_its_item(executor, options):
    def work(n):
        return os.abort() if n == 9 else 1 // (n != 6)

    with pytest.raises(ZeroDivisionError, match="item 6"):
        list(executor.map(work, range(8), **options))
    results = list(executor.map(work, range(12), return_exceptions=True, **options))
    failed = {error.item_index: error for error in results if error != 1}
    assert len(results) == 12 and failed.keys() == {6, 9}
    assert isinstance(failed[9], errors.UnavailableError)


@pytest.mark.slow
def test_an_interrupt_at_any_point_leaves_no_generator_to_the_collector(executor):
    def work():
        held.append(numbers := executor.iterate(itertools.count))
        next(numbers)

    held = []
    with collector_paused():
        for point in itertools.count():
            was_interrupted = interrupt_at(point, work) is not None
            held.clear()
            executor.submit(int).result()
            eventually(lambda: not executor.maker.scheduler.unfinished)
            if not was_interrupted:
                break
    assert point > 100
