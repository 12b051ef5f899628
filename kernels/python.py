"""PyFunc: running the user's Python functions."""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib
import io
import linecache
import marshal
import os
import pickle
import sys
import threading
import traceback
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, NoReturn

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import (
    InvalidArgumentError,
    NotFoundError,
    OpError,
    ResourceExhaustedError,
    UnknownError,
)
from zrt.kernels.context import Context, ResourceKey, Scope
from zrt.kernels.registry import kernel

_NUMPY_ERROR_STATE: dict[str, Any] = {"all": "warn", "under": "ignore"}
# All sessions share the import state, and `invalidate_caches` fails if two threads are in it.
_surroundings_lock = threading.Lock()
_STATELESS = (
    *(type(None), int, float, complex, str, bytes, range, PurePath, type),
    *(types.ModuleType, types.BuiltinFunctionType, np.ufunc, np.dtype, np.generic, type(np.sum)),
)


class Parcel(NamedTuple):
    """What the first word of a node's `token` stands for.

    The other words are the tokens of the pickled object and of its large arrays.
    """

    name: str
    owner: str  # the token of the pickled callable, or of the object whose method is called
    method: str | None
    path: list[str]
    directory: str


def load_code(data: bytes, source: list[str]) -> types.CodeType:
    """Unpickle code. `source` is for tracebacks, where it is in no file, as in a notebook."""
    code: types.CodeType = marshal.loads(data)
    if source:
        linecache.cache[code.co_filename] = (0, None, source, code.co_filename)
    return code


@kernel(
    "PyFunc", inputs=["input: list(Tin)"], outputs=["output: list(Tout)"], blocking=True, heavy=True
)
def py_func(
    inputs: Sequence[Any], *, token: str, Tout: Sequence[DType], context: Context
) -> list[Array]:
    function = _function(token, context.scope)
    with function.turn.taken(context) if function.turn else contextlib.nullcontext():
        worker = os.getpid()
        try:
            with np.errstate(**_NUMPY_ERROR_STATE):
                results = [function.call(*map(_read_only, inputs))]
        except BaseException as error:
            if os.getpid() != worker:
                _end_forked_child(error)
            raise _reported(f"Function '{function.name}' raised", error) from None
        if os.getpid() != worker:
            _end_forked_child(SystemExit())
        # Still this call's turn: the next may rewrite a buffer that has yet to be copied.
        return _outputs(results, Tout, function.name, inputs)


def keeps_state(token: str, scope: Scope) -> bool:
    """Whether the order of this function's calls may matter."""
    return _function(token, scope).turn is not None


def _function(token: str, scope: Scope) -> _Function:
    library = scope.session.get_or_create(ResourceKey("", "PyFunc", ""), _Library)
    return library.function(token.partition(" ")[0], scope)


def _end_forked_child(cause: BaseException) -> NoReturn:
    """A child that the function forked has left it, and must not go on as a second worker."""
    code = (cause.code or 0) if isinstance(cause, SystemExit) else cause
    if not isinstance(code, int):
        traceback.print_exception(cause)
    os._exit(code if isinstance(code, int) else 1)


class _Turn:
    """Lets one thread at a time call an object. An abort ends the wait."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._busy = False

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    @contextlib.contextmanager
    def taken(self, context: Context) -> Iterator[None]:
        with context.on_abort(self._wake), self._changed:
            self._changed.wait_for(lambda: context.aborted or not self._busy)
            context.check()
            self._busy = True
        try:
            yield
        finally:
            self._busy = False
            self._wake()


class _Function(NamedTuple):
    name: str
    call: Callable[..., Any]
    turn: _Turn | None


class _Library:
    """One session's functions on one worker, each unpickled once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._functions: dict[str, _Function] = {}
        self._objects: dict[str, Any] = {}
        self._turns: dict[str, _Turn] = {}

    def function(self, token: str, scope: Scope) -> _Function:
        if token not in self._functions:
            with self._lock:
                if token not in self._functions:
                    self._functions[token] = self._load(token, scope)
        return self._functions[token]

    def _load(self, token: str, scope: Scope) -> _Function:
        if token not in scope.functions:
            raise NotFoundError(
                f"No Python function has the token '{token}'. A GraphDef holds no code: give the "
                "session the zrt.Graph that zrt.py_func built."
            )
        parcel: Parcel = pickle.loads(scope.functions[token])
        _adopt_surroundings(parcel)
        try:
            owner = self._object(parcel.owner, scope)
            call = getattr(owner, parcel.method) if parcel.method else owner
        except BaseException as error:
            raise _reported(f"Unpickling function '{parcel.name}' raised", error) from None
        turn = self._turns.setdefault(parcel.owner, _Turn()) if _may_keep_state(owner) else None
        return _Function(parcel.name, call, turn)

    def _object(self, token: str, scope: Scope) -> Any:
        load_part = functools.partial(self._object, scope=scope)

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, part: str) -> Any:
                return load_part(part)

        if token not in self._objects:
            self._objects[token] = Unpickler(io.BytesIO(scope.functions[token])).load()
        return self._objects[token]


def _adopt_surroundings(parcel: Parcel) -> None:
    """Find modules and relative paths where the client finds them."""
    entries = [os.path.normpath(os.path.join(parcel.directory, entry)) for entry in parcel.path]
    with _surroundings_lock:
        sys.path[:] = dict.fromkeys([*entries, *sys.path])
        importlib.invalidate_caches()
    with contextlib.suppress(OSError):  # another host need not have it
        os.chdir(parcel.directory)


def _may_keep_state(owner: Any) -> bool:
    """Whether two calls at once could disturb each other, through something that both reach."""
    pending, seen = [owner], set()
    for value in pending:
        if id(value) in seen or isinstance(value, _STATELESS):
            continue
        seen.add(id(value))
        if isinstance(value, tuple | frozenset):
            pending += value
        elif isinstance(value, functools.partial):
            pending += [value.func, *value.args, *value.keywords.values()]
        elif not isinstance(value, types.FunctionType) or _rebinds_outer_name(value.__code__):
            return True
        else:
            pending += _reached_by(value)
    return False


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _rebinds_outer_name(code: types.CodeType) -> bool:
    return any(
        step.opname == "STORE_GLOBAL"
        or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
        for step in _instructions(code)
    )


def _reached_by(function: types.FunctionType) -> list[Any]:
    steps = _instructions(function.__code__)
    reached = [function.__globals__.get(s.argval) for s in steps if s.opname == "LOAD_GLOBAL"]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            reached.append(cell.cell_contents)
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return [*reached, *defaults, *vars(function).values()]


def _read_only(value: Any) -> Array:
    view = np.asarray(value).view()
    view.flags.writeable = False
    return view


def _reported(what: str, error: BaseException) -> OpError:
    # The traceback module copes with an exception whose `__str__` fails.
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != __file__]
    summary = "".join(report.format_exception_only()).strip()
    details = "\n\n" + "".join(report.format()).rstrip() if report.stack else ""
    kind = ResourceExhaustedError if isinstance(error, MemoryError) else UnknownError
    return kind(f"{what} {summary}{details}".encode(errors="backslashreplace").decode())


def _outputs(
    results: list[Any], wanted: Sequence[DType], name: str, inputs: Sequence[Any]
) -> list[Array]:
    """Check and convert the one item of `results`, which holds the caller's only reference."""
    if not wanted:
        return []
    is_sequence = isinstance(results[0], list | tuple)
    # With one output, a list of numbers is that output, and a list of one array holds it.
    if len(wanted) > 1 or (is_sequence and len(results[0]) == 1 and _is_array(results[0][0])):
        if not is_sequence or len(results[0]) != len(wanted):
            found = f"{len(results[0])} values" if is_sequence else "one value"
            raise InvalidArgumentError(
                f"Function '{name}' returned {found}, but Tout lists {len(wanted)}."
            )
        results = list(results.pop())
    outputs = []
    for index, dtype in enumerate(wanted):
        try:
            held = [_converted(results.pop(0), dtype)]
        except (ValueError, TypeError, OverflowError) as error:
            raise InvalidArgumentError(
                f"Result {index} of function '{name}' does not fit Tout, which says "
                f"{dtypes.name_of(dtype)}: {error}."
            ) from None
        outputs.append(held[0] if _is_safe_to_share(held, inputs) else held[0].copy())
    return outputs


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def _converted(value: Any, dtype: DType) -> Array:
    if value is None:
        raise TypeError("it is None")
    if dtype == dtypes.STRING:
        strings = np.array(value, object, order="C")
        strings.reshape(-1)[:] = [_as_bytes(item) for item in strings.flat]
        return strings
    array = np.asarray(value)
    if array.dtype == dtype:
        return array
    integers = array.dtype.kind in "iu" and dtype.kind in "iu"
    if array.size and not integers and not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"it has dtype {array.dtype}")
    converted = array.astype(dtype)
    if integers and not np.array_equal(converted, array):
        raise OverflowError("a value is out of range")
    return converted


def _as_bytes(item: Any) -> bytes:
    if isinstance(item, str | bytes):
        return item.encode() if isinstance(item, str) else bytes(item)
    raise TypeError(f"it holds a value of type {type(item).__name__}")


def _references(held: list[Any]) -> int:
    return sys.getrefcount(held[0]) + weakref.getweakrefcount(held[0])


_SOLE_REFERENCE = _references([np.empty(0)])


def _is_safe_to_share(held: list[Array], inputs: Sequence[Any]) -> bool:
    """Whether the function has no way left to write to the array that only `held` should hold."""
    if _references(held) > _SOLE_REFERENCE:
        return False
    if held[0].base is None:
        return bool(held[0].flags.owndata)
    base = [held[0].base]
    if any(base[0] is value or base[0] is getattr(value, "base", None) for value in inputs):
        return not held[0].flags.writeable  # a view of an input
    is_owner = isinstance(base[0], np.ndarray) and base[0].flags.owndata
    return is_owner and _references(base) <= _SOLE_REFERENCE + 1  # the view refers to it too
