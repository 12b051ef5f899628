"""Pickling exceptions whole.

The standard way calls the class with `args`, which fails if `__init__` takes others, and leaves
slots out.
"""

from __future__ import annotations

import builtins
import contextlib
import operator
from types import MemberDescriptorType
from typing import Any


def reduce_exception(error: BaseException) -> Any:
    """NotImplemented for one that has a way of its own."""
    kind: Any = type(error)
    builtin: Any = next(base for base in kind.__mro__ if _is_builtin(base))
    is_default = kind.__reduce__ is builtin.__reduce__
    if kind is builtin or not is_default or kind.__reduce_ex__ is not builtin.__reduce_ex__:
        return NotImplemented
    reduced: Any = error.__reduce__()
    _, arguments, *state = reduced
    if kind.__setstate__ is not builtin.__setstate__:
        return make_exception, (kind, arguments, _slots_of(error)), *state
    attributes = {**(state[0] if state else {}), **_slots_of(error)}
    return make_exception, (kind, arguments), attributes, None, None, set_attributes


def make_exception(
    kind: type[BaseException], arguments: tuple[Any, ...], attributes: dict[str, Any] | None = None
) -> BaseException:
    """An instance, made without calling any `__init__` that is written in Python."""
    builtin: Any = max(
        (base for base in kind.__mro__ if _is_builtin(base)),
        key=operator.attrgetter("__basicsize__"),
    )
    error: BaseException = builtin.__new__(kind, *arguments)
    builtin.__init__(error, *arguments)
    set_attributes(error, attributes or {})
    return error


def attributes_of(error: BaseException) -> dict[str, Any]:
    return {**vars(error), **_slots_of(error)}


def set_attributes(error: BaseException, attributes: dict[str, Any]) -> None:
    """Past any `__setattr__` or property, such as a frozen dataclass has."""
    for name, value in attributes.items():
        if type(slot := getattr(type(error), name, None)) is MemberDescriptorType:
            slot.__set__(error, value)
        else:
            vars(error)[name] = value


class Stripped:
    """Unpickles as an exception with only some of the attributes, and the same text."""

    def __init__(
        self, error: BaseException, arguments: tuple[Any, ...], attributes: dict[str, Any]
    ) -> None:
        self._state = type(error), arguments, attributes, _text_of(error)

    def __reduce__(self) -> Any:
        return _make_stripped, self._state


def _make_stripped(
    kind: Any, arguments: tuple[Any, ...], attributes: dict[str, Any], text: str | None
) -> BaseException:
    error = make_exception(kind, arguments, attributes)
    if text is None or _text_of(error) is not None:
        return error
    members = {  # Its `__str__` needs what was left out.
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__str__": lambda _: text,
        "__repr__": lambda _: f"{kind.__name__}({text!r})",
        "__reduce__": lambda _: (_make_stripped, (kind, arguments, attributes, text)),
    }
    return make_exception(type(kind.__name__, (kind,), members), arguments, attributes)


def _text_of(error: BaseException) -> str | None:
    with contextlib.suppress(Exception):
        return str(error)
    return None


def _slots_of(error: BaseException) -> dict[str, Any]:
    found = {}
    for base in reversed(type(error).__mro__):
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):  # it is not set
                    found[name] = slot.__get__(error)
    return found


def _is_builtin(kind: type) -> bool:
    return getattr(builtins, kind.__name__, None) is kind
