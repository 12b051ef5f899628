"""Pickling the functions of a graph's `py_func` nodes, in the form that their kernel reads."""

from __future__ import annotations

import io
import linecache
import marshal
import os
import pickle
import sys
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle
import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.python import Parcel, load_code

_SHARED_ARRAY_BYTES = 64 * 1024


def same_bytes(a: Array, b: Array) -> bool:
    """Unlike `==`, this tells the two zeros apart and finds a NaN equal to itself."""
    return (a.shape, a.dtype) == (b.shape, b.dtype) and np.array_equal(
        a.ravel().view(np.uint8), b.ravel().view(np.uint8)
    )


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)  # a partial
    return str(getattr(function, "__qualname__", type(function).__qualname__))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, array_token: Callable[[Array], str]) -> None:
        super().__init__(stream)
        self._array_token = array_token
        self.parts: list[str] = []

    def persistent_id(self, value: Any) -> str | None:
        is_plain = type(value) is np.ndarray and not value.dtype.hasobject
        if not is_plain or value.nbytes < _SHARED_ARRAY_BYTES:
            return None
        self.parts.append(self._array_token(value))
        return self.parts[-1]

    def reducer_override(self, value: Any) -> Any:
        """cloudpickle drops the file name of code, which a traceback needs."""
        if not isinstance(value, types.CodeType):
            return super().reducer_override(value)
        file = value.co_filename
        cell_source = [] if os.path.exists(file) else linecache.getlines(file)
        return load_code, (marshal.dumps(value), cell_source)


class Pickles:
    """Each callable is pickled once, when it is first used, and so is each large array in one."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._data: dict[str, bytes] = {}
        # By id. Holding the object keeps its id from being used again.
        self._objects: dict[int, tuple[Any, list[str]]] = {}
        self._arrays: dict[int, tuple[Array, str]] = {}
        self._parcels: dict[tuple[str, str | None], str] = {}

    def token_of(self, function: Callable[..., Any]) -> str:
        """A node's `token` attr: the tokens of its parcel and of all that goes with it."""
        owner, method = _owner_and_method(function)
        with self._lock:
            try:
                parts = self._object_tokens(owner)
            except Exception as error:
                raise InvalidArgumentError(
                    f"Function '{name_of(function)}' cannot be sent to a worker, as pickling it "
                    f"raised {type(error).__name__}: {error}\n"
                    "Files, locks and connections must be opened inside the function."
                ) from error
            key = parts[0], method
            if key not in self._parcels:
                parcel = Parcel(name_of(function), *key, list(map(str, sys.path)), os.getcwd())
                self._parcels[key] = self._keep(pickle.dumps(parcel))
            return " ".join([self._parcels[key], *parts])

    def needed_by(self, token_attrs: Iterable[str]) -> dict[str, bytes]:
        tokens = (token for attr in token_attrs for token in attr.split())
        return {token: self._data[token] for token in tokens if token in self._data}

    def _keep(self, data: bytes) -> str:
        token = os.urandom(12).hex()  # so that no graph file can name a function of this process
        self._data[token] = data
        return token

    def _object_tokens(self, owner: Any) -> list[str]:
        """The object's token, then those of its large arrays."""
        if id(owner) not in self._objects:
            stream = io.BytesIO()
            pickler = _Pickler(stream, self._array_token)
            pickler.dump(owner)
            tokens = [self._keep(stream.getvalue()), *dict.fromkeys(pickler.parts)]
            self._objects[id(owner)] = owner, tokens
        return self._objects[id(owner)][1]

    def _array_token(self, array: Array) -> str:
        _, token = self._arrays.get(id(array), (None, ""))
        data = pickle.dumps(array, pickle.HIGHEST_PROTOCOL)
        if data != self._data.get(token):
            token = self._keep(data)
            self._arrays[id(array)] = array, token
        return token


def _owner_and_method(function: Callable[..., Any]) -> tuple[Any, str | None]:
    """Two methods of one object are sent as that object, so that they share its state."""
    if isinstance(function, types.MethodType):
        name = getattr(function, "__name__", "")
        if getattr(function.__self__, name, None) == function:
            return function.__self__, name
    return function, None
