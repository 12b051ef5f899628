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


def _new_token() -> str:
    """Random, so that no token in a graph file can name a function of this process."""
    return f"pyfunc_{os.urandom(12).hex()}"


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
        self._parts: dict[str, list[str]] = {}  # the other tokens that a token's data names
        # By id. Holding the object keeps its id from being used again.
        self._objects: dict[int, tuple[Any, str]] = {}
        self._arrays: dict[int, tuple[Array, str]] = {}
        self._tokens: dict[tuple[str, str | None], str] = {}

    def token_of(self, function: Callable[..., Any]) -> str:
        owner, method = _owner_and_method(function)
        with self._lock:
            try:
                key = self._object_token(owner), method
            except Exception as error:
                raise InvalidArgumentError(
                    f"Function '{name_of(function)}' cannot be sent to a worker: "
                    f"{type(error).__name__}: {error}. Open files, locks and connections inside it."
                ) from error
            if key not in self._tokens:
                parcel = Parcel(name_of(function), *key, list(map(str, sys.path)), os.getcwd())
                self._tokens[key] = self._keep(pickle.dumps(parcel), [parcel.owner])
            return self._tokens[key]

    def needed_by(self, tokens: Iterable[Any]) -> dict[str, bytes]:
        pending = [token for token in dict.fromkeys(tokens) if token in self._data]
        for token in pending:
            pending += self._parts[token]
        return {token: self._data[token] for token in pending}

    def _keep(self, data: bytes, parts: list[str]) -> str:
        token = _new_token()
        self._data[token], self._parts[token] = data, parts
        return token

    def _object_token(self, owner: Any) -> str:
        if id(owner) not in self._objects:
            stream = io.BytesIO()
            pickler = _Pickler(stream, self._array_token)
            pickler.dump(owner)
            self._objects[id(owner)] = owner, self._keep(stream.getvalue(), pickler.parts)
        return self._objects[id(owner)][1]

    def _array_token(self, array: Array) -> str:
        _, token = self._arrays.get(id(array), (None, ""))
        data = pickle.dumps(array, pickle.HIGHEST_PROTOCOL)
        if data != self._data.get(token):
            token = self._keep(data, [])
            self._arrays[id(array)] = array, token
        return token


def _owner_and_method(function: Callable[..., Any]) -> tuple[Any, str | None]:
    """Two methods of one object are sent as that object, so that they share its state."""
    if isinstance(function, types.MethodType):
        name = getattr(function, "__name__", "")
        if getattr(function.__self__, name, None) == function:
            return function.__self__, name
    return function, None
