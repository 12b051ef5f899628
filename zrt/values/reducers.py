"""Types that the standard pickle would refuse, change or copy slowly."""

from __future__ import annotations

import ast
import contextlib
import contextvars
import copyreg
import functools
import importlib
import io
import itertools
import pickle
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from zrt.values import exception_state, libraries, shared_state
from zrt.values.program.functions import is_importable
from zrt.values.serialization import PROTOCOL, Writer

# Each process has its own. A copy of a random generator would repeat the client's numbers.
_PROCESS_OBJECTS = (
    ("numpy.random.mtrand", "_rand"),
    ("random", "_inst"),
    ("torch", "default_generator"),
    ("matplotlib", "rcParams"),
    ("os", "environ"),
    ("dataclasses", "MISSING"),
    *(("sys", name) for name in ("stdin", "stdout", "stderr", "__stdout__", "__stderr__")),
)
# `multiprocessing`'s are called by `shared_state`, where they apply. torch's would move the
# client's tensor to memory that a task can write to.
_REPLACED_REDUCERS = frozenset(
    [
        "multiprocessing.reduction",
        "multiprocessing.sharedctypes",
        "multiprocessing.managers",
        "torch.multiprocessing.reductions",
    ]
)


def process_objects() -> dict[int, tuple[str, str]]:
    """The module and name of each object that stands for this process, by id."""
    return {
        id(found): (module, name)
        for module, name in _PROCESS_OBJECTS
        if (found := getattr(sys.modules.get(module), name, None)) is not None
    }


def find_process_object(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def registered_for(kind: type) -> Callable[[Any], Any] | None:
    """The reducer that was given to `ForkingPickler.register`, or else to `copyreg`."""
    if reduction := sys.modules.get("multiprocessing.reduction"):
        reducer: Callable[[Any], Any] | None = shared_state.reducers_of(reduction).get(kind)
        if reducer and getattr(reducer, "__module__", None) not in _REPLACED_REDUCERS:
            return reducer
    return copyreg.dispatch_table.get(kind)


def reduce_instance(value: Any, writer: Writer) -> Any:
    """NotImplemented where the object's own way will do."""
    kind: Any = type(value)
    if isinstance(value, BaseException):
        return exception_state.reduce_exception(value)
    if isinstance(value, threading.local) and _has_no_reducer(kind):
        return kind, ()  # as a new thread would see it
    if kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary):
        return kind, (), None, None, iter(list(value.items()))
    if kind is contextvars.ContextVar:
        default = contextvars.Context().run(_value_of, value)
        return _make_context_variable, (value.name, default, _value_of(value))
    if kind is io.TextIOWrapper:  # cloudpickle would send its text, to be read from a copy
        raise pickle.PicklingError(f"cannot pickle the open file {value.name!r}")
    if kind is itertools.count:  # since Python 3.14, only its text tells where it is
        with contextlib.suppress(ValueError):
            return kind, ast.literal_eval(repr(value).removeprefix("count")[:-1] + ",)")
    if kind is functools.partialmethod:  # since Python 3.14, its `__new__` needs the function
        return object.__new__, (kind,), vars(value)
    if kind is np.vectorize:
        return copyreg.__newobj__, (kind,), {**vars(value), "_ufunc": {}}  # type: ignore[attr-defined]
    if (reduced := libraries.reduce_value(value, writer)) is not NotImplemented:
        return reduced
    if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
        return _reduce_wrapper(value)
    return shared_state.reduce_shared(value, writer)


def _has_no_reducer(kind: Any) -> bool:
    return kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__


def _value_of(variable: contextvars.ContextVar[Any]) -> list[Any]:
    try:
        return [variable.get()]
    except LookupError:
        return []


def _make_context_variable(name: str, default: list[Any], current: list[Any]) -> Any:
    variable: Any = contextvars.ContextVar(name, **dict(zip(["default"], default, strict=False)))
    for value in current:
        variable.set(value)
    return variable


def reduce_cached(cached: Any) -> Any:
    return _make_cached, (cached.__wrapped__, cached.cache_parameters())


def _make_cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_wrapper(wrapper: Any) -> Any:
    """A decorator's object may pickle by a name that only the script has."""
    reduced = wrapper.__reduce_ex__(PROTOCOL)
    if not isinstance(reduced, str) or is_importable(wrapper):
        return reduced
    kind: Any = type(wrapper)
    if kind.__new__ is not object.__new__:
        raise pickle.PicklingError(
            f"'{reduced}' is a {type(wrapper).__name__}, which pickles by name, and no other "
            "process can import that name. Move it to a module."
        )
    return object.__new__, (type(wrapper),), vars(wrapper)
