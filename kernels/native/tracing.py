"""Recording what a translation does with sizes, so that other shapes need no translation.

The inputs' sizes are `Size`s, and the arrays that follow from them are `Varying`. Each operation on
one adds a line to a trace. Each look at one, such as a comparison or a conversion to an int, adds a
guard. Where all guards hold, the translation would take the same path, so the lines give exactly
what it would. A rule that knows nothing of this is still right: its guards only hold less often.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array

_MAX_COMPARED_BYTES = 256


class Trace:
    """The source of a function of a region's inputs. It holds no text from the graph."""

    def __init__(self) -> None:
        self._lines: dict[str, None] = {}
        self._values: dict[str, Any] = {}  # by the expression that gave them
        self._globals: dict[str, Any] = {}
        self._global_names: dict[Hashable, str] = {}
        self._count = 0

    def value(self, expression: str, make: Callable[[], Any]) -> Any:
        """What `make` gives, with its numbers and arrays traced. An expression is computed once."""
        if expression not in self._values:
            self._values[expression] = self._traced(expression, make())
        return self._values[expression]

    def guard(self, condition: str) -> None:
        self._lines[f"if not ({condition}): return None"] = None

    def expression(self, value: Any) -> str:
        if isinstance(value, Size | Varying):
            return value.name
        if type(value) in (int, bool) or value is None:
            return repr(value)
        if type(value) in (tuple, list):
            items = "".join(f"{self.expression(item)}, " for item in value)
            return f"({items})" if type(value) is tuple else f"[{items}]"
        if type(value) is slice:
            return f"slice{self.expression((value.start, value.stop, value.step))}"
        key: Hashable = value if callable(value) else id(value)
        if isinstance(value, np.ndarray) and value.nbytes <= _MAX_COMPARED_BYTES:
            key = value.dtype, value.shape, value.tobytes()
        name = self._global_names.setdefault(key, f"g{len(self._global_names)}")
        self._globals.setdefault(name, value)
        return name

    def function(self, result: Any) -> Callable[[Any], Any]:
        """Ends the trace. It gives `result` for other inputs, or None if a guard fails."""
        lines = [*self._lines, f"return {self.expression(result)}"]
        names, self._globals, self._values = self._globals, {}, {}  # which would form a cycle
        exec("\n ".join(["def replay(inputs):", *lines]), names)
        function = names.pop("replay")

        def replay(inputs: Any) -> Any:
            try:
                return function(inputs)
            except Exception:  # a kernel refuses these sizes, or a list has another length
                return None

        return replay

    def _traced(self, expression: str, value: Any) -> Any:
        self._count += 1
        name = f"v{self._count}"
        self._lines[f"{name} = {expression}"] = None
        if type(value) is int:
            return Size(self, name, value, self._count)
        if isinstance(value, np.ndarray | np.generic):
            return Varying(self, name, value)
        if type(value) in (tuple, list):
            self.guard(f"len({name}) == {len(value)}")
            return type(value)(self._traced(f"{name}[{i}]", item) for i, item in enumerate(value))
        if type(value) is slice:
            parts = ("start", "stop", "step")
            return slice(*(self._traced(f"{name}.{part}", getattr(value, part)) for part in parts))
        self.guard(f"{name} == {self.expression(value)}")
        return value


def _arithmetic(symbol: str, function: Callable[[int, int], int], *, swap: bool = False) -> Any:
    def method(size: Size, other: Any) -> Any:
        if not isinstance(other, Size | int | np.integer):
            return NotImplemented
        pair = [x if isinstance(x, Size) and not x.is_fixed else int(x) for x in (size, other)]
        left, right = pair[::-1] if swap else pair
        if isinstance(left, int) and isinstance(right, int):
            return function(left, right)
        expression = f"{size.trace.expression(left)} {symbol} {size.trace.expression(right)}"
        return size.trace.value(expression, lambda: function(concrete(left), concrete(right)))

    return method


def _comparison(symbol: str, function: Callable[[Any, Any], bool]) -> Any:
    def method(size: Size, other: Any) -> Any:
        if not isinstance(other, Size | int | np.integer):
            return NotImplemented
        other = (
            other if isinstance(other, Size) else Size(size.trace, str(int(other)), int(other), 0)
        )
        holds = function(size.value, other.value)
        if size.name != other.name and not (size.is_fixed and other.is_fixed):
            size.trace.guard(f"{'' if holds else 'not '}{size.name} {symbol} {other.name}")
            if function is operator.eq and holds:  # so that equal layers give equal expressions
                first, later = (size, other) if size.order < other.order else (other, size)
                later.name, later.order = first.name, first.order
        return holds

    return method


class Size:
    """An integer that follows from the inputs' shapes. Its order is 0 once a guard has fixed it."""

    __slots__ = ("name", "order", "trace", "value")
    __array_ufunc__ = None

    def __init__(self, trace: Trace, name: str, value: int, order: int) -> None:
        self.trace, self.name, self.value, self.order = trace, name, value, order

    @property
    def is_fixed(self) -> bool:
        return not self.order

    __add__ = __radd__ = _arithmetic("+", operator.add)
    __mul__ = __rmul__ = _arithmetic("*", operator.mul)
    __sub__ = _arithmetic("-", operator.sub)
    __rsub__ = _arithmetic("-", operator.sub, swap=True)
    __floordiv__ = _arithmetic("//", operator.floordiv)
    __rfloordiv__ = _arithmetic("//", operator.floordiv, swap=True)
    __mod__ = _arithmetic("%", operator.mod)
    __rmod__ = _arithmetic("%", operator.mod, swap=True)
    __eq__ = _comparison("==", operator.eq)
    __lt__ = _comparison("<", operator.lt)
    __le__ = _comparison("<=", operator.le)
    __gt__ = _comparison(">", operator.gt)
    __ge__ = _comparison(">=", operator.ge)

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        operator.eq(self, self.value)  # for its guard
        return self.value

    def __hash__(self) -> int:
        return hash(self.__index__())

    def __repr__(self) -> str:
        return str(self.value)


class Varying:
    """An array that follows from the inputs' shapes."""

    def __init__(self, trace: Trace, name: str, value: Any) -> None:
        self.trace, self.name, self.value, self.dtype = trace, name, value, value.dtype

    @property
    def shape(self) -> Any:
        return self.trace.value(f"{self.name}.shape", lambda: self.value.shape)


def computed(function: Callable[..., Any], *arguments: Any) -> Any:
    """A pure function's result. It gets plain values, and the trace calls it again for others."""
    trace = next((x.trace for x in _traced_in(arguments)), None)
    if trace is None:
        return function(*concrete(arguments))
    call = f"{trace.expression(function)}{trace.expression(arguments)}"
    return trace.value(call, lambda: function(*concrete(arguments)))


def concrete(value: Any) -> Any:
    """With plain numbers and arrays, and no guard. Nothing may be decided by it."""
    if isinstance(value, Size | Varying):
        return value.value
    if type(value) in (tuple, list):
        return type(value)(map(concrete, value))
    if type(value) is slice:
        return slice(*map(concrete, (value.start, value.stop, value.step)))
    return value


def fixed(value: Any) -> Any:
    """With plain numbers and arrays, and guards that they stay as they are."""
    for item in _traced_in(value):
        if isinstance(item, Size):
            operator.index(item)
        else:
            computed(_is_equal, item, np.array(item.value))
    return concrete(value)


def _is_equal(first: Array, second: Array) -> bool:
    return first.shape == second.shape and first.tobytes() == second.tobytes()


def _traced_in(value: Any) -> Iterator[Size | Varying]:
    if isinstance(value, Varying) or (isinstance(value, Size) and not value.is_fixed):
        yield value
    elif type(value) in (tuple, list, slice):
        for item in (value.start, value.stop, value.step) if type(value) is slice else value:
            yield from _traced_in(item)
