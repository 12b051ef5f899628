"""A fault costs one item, and however a pass ends, it leaves nothing behind."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

import zrt


class Refusal(Exception):
    pass


def refuse():
    raise Refusal("not this one")


def crash():
    ctypes.string_at(0)


def stall():
    time.sleep(600)


def failing(fault, at=137):
    def work(item):
        return fault() if item == at else item

    return work


def first(item):
    return item


def last(item):
    return item


FAULTS = {
    "raises": (refuse, Refusal, "in refuse"),
    "crashes": (crash, zrt.errors.UnavailableError, "in crash"),
    "exits": (sys.exit, SystemExit, ""),
    "cannot be pickled": (threading.Lock, TypeError, "pickle"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_names_its_stage_and_item_and_costs_no_other(executor, fault):
    function, kind, detail = FAULTS[fault]
    errors = []
    items = zrt.stream(range(300), executor=executor).map(first)
    items = items.map(failing(function), on_error=errors.append).map(last).batch(50)
    if fault == "cannot be pickled":  # only what leaves a process has to be
        items = zrt.stream(range(300), executor=executor)
        items = items.map(failing(function), on_error=errors.append).batch(50)
    batches = list(items)
    assert list(map(len, batches)) == [50] * 5 + [49]
    assert np.concatenate(batches).tolist() == [n for n in range(300) if n != 137]
    [error] = errors
    assert isinstance(error, kind) and detail in f"{error} {error.__cause__}"
    assert (error.stage, error.item_index) == ("map(work)", 137)
    assert "map(work), at item 137 of the source" in error.__notes__[-1]


@pytest.mark.parametrize("fault", ["raises", "crashes"])
def test_without_on_error_the_earlier_items_come_and_the_state_is_at_the_fault(executor, fault):
    function, kind, _ = FAULTS[fault]
    iterator = iter(zrt.stream(range(300), executor=executor).map(failing(function)).batch(50))
    assert [next(iterator)[0], next(iterator)[0]] == [0, 50]
    with pytest.raises(kind) as raised:
        next(iterator)
    assert raised.value.item_index == 137 and list(iterator) == []
    mended = iter(zrt.stream(range(300), executor=executor).map(first).batch(50))
    mended.load_state_dict(iterator.state_dict())
    assert next(mended)[0] == 100


@pytest.mark.parametrize("method", ["map", pytest.param("map_with", marks=pytest.mark.slow)])
def test_a_timeout_has_the_stack(executor, method):
    errors, work = [], failing(stall, at=2)
    add = getattr(zrt.stream(range(5), executor=executor), method)
    items = list(
        add(work if method == "map" else lambda: work, timeout=0.5, on_error=errors.append)
    )
    [error] = errors
    assert items == [0, 1, 3, 4] and isinstance(error, TimeoutError) and "in stall" in str(error)


def test_a_model_whose_process_dies_is_made_again(executor):
    errors, items = [], zrt.stream(range(200), executor=executor)
    assert len(list(items.map_with(lambda: failing(crash), on_error=errors.append))) == 199
    assert [error.item_index for error in errors] == [137]


def test_a_model_that_cannot_be_made_is_no_fault_of_an_item(executor):
    with pytest.raises(Refusal, match="starting a process"):
        list(zrt.stream(range(3), executor=executor).map_with(refuse, on_error=print))


@pytest.mark.parametrize("fault", [refuse, crash])
def test_a_generator_keeps_what_it_gave_before_its_fault(executor, fault):
    def parts(n):
        yield from (n, n)
        if n == 1:
            fault()
        yield n

    errors, items = [], zrt.stream(range(3), executor=executor)
    assert list(items.flat_map(parts, on_error=errors.append)) == [0, 0, 0, 1, 1, 2, 2, 2]
    assert [error.item_index for error in errors] == [1]


def test_retries_are_counted_for_each_item(executor, tmp_path):
    def work(item):
        if item == 40:
            with open(tmp_path / "tries", "a") as tries:
                tries.write("x")
            crash()

    errors, items = [], zrt.stream(range(80), executor=executor)
    assert len(list(items.map(work, retries=2, on_error=errors.append))) == 79
    assert (len(errors), (tmp_path / "tries").read_text()) == (1, "xxx")


def test_an_error_of_the_source_comes_after_its_items(executor):
    def source():
        yield from range(5)
        refuse()

    seen = []
    with pytest.raises(Refusal):
        seen.extend(zrt.stream(source(), executor=executor).map(first, on_error=print))
    assert seen == list(range(5))


def test_a_stop_iteration_does_not_look_like_the_end(executor):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(zrt.stream([iter([])], executor=executor).map(next))


def test_an_executor_that_is_shut_down_is_no_fault_of_an_item():
    with zrt.Executor(1) as executor:
        iterator = iter(zrt.stream(range(10**6), executor=executor).map(first, on_error=print))
        next(iterator)
    with pytest.raises(RuntimeError, match="shutdown"):
        list(iterator)


@pytest.mark.slow
@pytest.mark.parametrize("leave", ["break", "raise", "fault"])
def test_leaving_the_loop_ends_its_processes(leave):
    def loop():
        work = failing(refuse if leave == "fault" else stall, at=1)
        for _ in zrt.stream(range(9)).map(work, workers=2).map_with(lambda: first).take(2):
            if leave == "break":
                break
            if leave == "raise":
                refuse()

    before = set(psutil.Process().children(recursive=True))
    gc.disable()
    try:
        loop()
    except Refusal:
        assert set(psutil.Process().children(recursive=True)) <= before
    finally:
        left = set(psutil.Process().children(recursive=True)) - before
        gc.enable()
    assert not left


def test_closing_frees_an_executor_that_was_given():
    with zrt.Executor(1) as executor:
        with iter(zrt.stream(range(9), executor=executor).map(failing(stall, at=1))) as iterator:
            next(iterator)
        assert executor.submit(abs, -1).result() == 1


PROGRAM = """
import os, sys, time, zrt
def work(n):
    time.sleep(600 * (n > 0))
    return os.getpid()
items = iter(zrt.stream(range(9)).map(work))
print(next(items), flush=True)
if sys.argv[1] == "interrupted":
    next(items)
"""


@pytest.mark.parametrize("how", [pytest.param("ends", marks=pytest.mark.slow), "interrupted"])
def test_a_program_ends_though_an_item_is_stuck(how):
    command = [sys.executable, "-c", PROGRAM, how]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, text=True, **pipes) as program:
        worker = int(program.stdout.readline())
        if how == "interrupted":
            os.killpg(program.pid, signal.SIGINT)
        complaints = program.communicate()[1]
    assert complaints.count("Traceback") == (how == "interrupted")
    assert not psutil.pid_exists(worker) or psutil.Process(worker).status() == "zombie"
