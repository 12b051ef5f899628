"""Classes that cannot be imported by name: what cloudpickle's way with them gets wrong."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable
from types import FunctionType
from typing import Any

from zrt.values.program import modules

_IN_PYTHON = FunctionType, classmethod, staticmethod


def amend(kind: type, reduced: Any) -> Any:
    make, arguments, state, _, _, fill = reduced
    state[0].pop("__slotnames__", None)  # pickling an instance adds it
    if issubclass(kind, enum.Enum):
        for name, member in kind.__members__.items():  # aliases too
            arguments[3][name] = member.value
            state[0].pop(name, None)
        members = {
            name: {key: value for key, value in vars(member).items() if not key.endswith("_")}
            for name, member in kind.__members__.items()
        }
        return make, arguments, (fill, state, members), None, None, fill_enum
    if "__slots__" in vars(kind) and not issubclass(kind, tuple):  # NamedTuple sets its own
        arguments[3]["__slots__"] = vars(kind)["__slots__"]
    return make_class, (make, *arguments), state, None, None, fill


def fill_enum(kind: Any, packed: tuple[Callable[..., object], Any, dict[str, Any]]) -> None:
    fill, state, members = packed
    fill(kind, state)
    for name, attributes in members.items():
        vars(kind[name]).update(attributes)


def make_class(
    make: Callable[..., type], meta: type, name: str, bases: tuple[Any, ...], *rest: Any
) -> type:
    """An empty class, made without the user's hooks: all that they did is in the pickle."""
    ancestors = {kind for base in bases for kind in getattr(base, "__mro__", ())}
    hooks = [(kind, "__init_subclass__") for kind in ancestors]
    hooks += [(kind, hook) for kind in meta.__mro__ for hook in ("__new__", "__init__")]
    with contextlib.ExitStack() as undo:
        for kind, hook in hooks:
            if isinstance(vars(kind).get(hook), _IN_PYTHON) and modules.is_users_class(kind):
                undo.callback(type.__setattr__, kind, hook, vars(kind)[hook])
                type.__delattr__(kind, hook)
        return make(meta, name, bases, *rest)
