import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from zrt.framework import errors
from zrt.framework.graph import Node
from zrt.graph.pickling import Pickles
from zrt.kernels.context import Context, Scope, StepAbortedError, Store
from zrt.kernels.invoke import invoke

# Functions reach these by importing this module, so the tests and the functions share them.
SHARED = sys.modules[__name__]
entered, released, addresses = threading.Semaphore(0), threading.Semaphore(0), []
cache = weakref.WeakValueDictionary()


class Worker:
    """One function, as a worker holds it."""

    def __init__(self, function, *types):
        pickles = Pickles()
        token = pickles.token_of(function)
        self.scope = Scope(Store(), Store(), functions=pickles.needed_by([token]))
        self.attrs = {"token": token, "Tout": tuple(map(np.dtype, types or [float]))}

    def __call__(self, *inputs, context=None):
        attrs = {**self.attrs, "Tin": tuple(value.dtype for value in inputs)}
        return invoke(Node("f", "PyFunc", attrs=attrs), inputs, context or Context(self.scope))


@pytest.mark.parametrize("value", [np.float32(1), np.ones(3)])
def test_inputs_are_read_only_arrays(value):
    check = Worker(lambda x: type(x) is np.ndarray and not x.flags.writeable, bool)
    assert check(value) == [True]


def test_numpy_warns_as_it_does_by_default():
    with warnings.catch_warnings(action="error"), pytest.raises(errors.UnknownError, match="zero"):
        Worker(lambda x: x / 0)(np.ones(1))


def noted(array):
    SHARED.addresses.append(array.ctypes.data)
    return array


@pytest.mark.parametrize(
    "function",
    [
        lambda x: noted(x + 1),
        lambda x: noted((x + 1).reshape(2, 2).T),
        lambda x: [noted(x + 1)],
        lambda x: noted(x),
        lambda x: noted(x[1:]),
    ],
)
def test_a_result_that_the_function_cannot_rewrite_is_not_copied(function):
    [result] = Worker(function)(np.ones(4))
    assert result.ctypes.data == addresses.pop()


@pytest.mark.parametrize(
    "give",
    [
        lambda kept: kept[0],
        lambda kept: kept,
        lambda kept: kept[0][1:],
        lambda kept: np.frombuffer(kept[0].data),
        lambda kept: np.broadcast_to(kept[0], (2, 4)),
    ],
)
def test_a_result_that_the_function_keeps_is_copied(give):
    kept = [np.zeros(4)]

    def rewrite():
        kept[0] += 1
        return give(kept)

    worker = Worker(rewrite)
    assert [result.max() for [result] in [worker(), worker()]] == [1, 2]


def test_a_weak_reference_counts_as_keeping():
    def cached():
        array = SHARED.cache.setdefault(0, np.zeros(4))
        array += 1
        return array

    worker = Worker(cached)
    assert [result.max() for [result] in [worker(), worker()]] == [1, 1]


@pytest.mark.parametrize(
    ("returned", "types", "message"),
    [
        (None, [float], "it is None"),
        (0.5, [int], "dtype float64"),
        (300, [np.uint8], "out of range"),
        ("text", [float], "dtype <U4"),
        (1, [object], "type int"),
        ([[1], [2, 3]], [int], "inhomogeneous"),
        (np.ones(2), [float, float], "returned one value, but Tout lists 2"),
        ((1, 2, 3), [int, int], "returned 3 values"),
    ],
)
def test_results_are_checked(returned, types, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        Worker(lambda: returned, *types)()


class HostileError(BaseException):
    def __str__(self):
        raise RuntimeError

    __repr__ = __reduce__ = __str__


def throw(kind, *arguments):
    raise kind(*arguments)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: throw(HostileError), "HostileError"),
        (lambda: throw(ValueError, "\udc80"), r"ValueError: \\udc80"),
        (lambda: throw(errors.NotFoundError, "inner", "other"), "'f'.*NotFoundError: inner"),
    ],
)
def test_any_exception_becomes_an_error(function, message):
    with pytest.raises(errors.UnknownError, match=message):
        Worker(function)()


def pause():
    SHARED.entered.release()
    return SHARED.released.acquire(timeout=60)


def counting():
    count = 0

    def step():
        nonlocal count
        count += 1
        return pause()

    return step


class Pauser:
    def __call__(self):
        return pause()


def test_a_function_with_no_state_runs_on_two_threads_at_once():
    worker = Worker(lambda: pause(), bool)
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(worker), pool.submit(worker)]
        assert entered.acquire(timeout=30) and entered.acquire(timeout=30)
        released.release(2)
        assert [call.result() for call in calls] == [[True], [True]]


@pytest.mark.parametrize("function", [Pauser(), counting(), lambda log=[]: pause()])
def test_a_call_waits_for_an_object_with_state_until_it_is_aborted(function):
    worker = Worker(function, bool)
    context = Context(worker.scope)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(worker)
        assert entered.acquire(timeout=30)
        second = pool.submit(worker, context=context)
        while not context._wakers and not entered.acquire(timeout=0.001):
            pass
        context.abort()
        error = second.exception(timeout=30)
        released.release()
        assert isinstance(error, StepAbortedError) and first.result() == [True]
