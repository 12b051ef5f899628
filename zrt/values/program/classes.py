"""Classes and `typing`'s objects that cannot be imported by name, where cloudpickle falls short."""

from __future__ import annotations

import abc
import contextlib
import enum
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from zrt.values.program import functions, internals, parts, structure

_IN_PYTHON = types.FunctionType, classmethod, staticmethod
_PARAMETERS = {"TypeVar": "", "TypeVarTuple": "*", "ParamSpec": "**"}


def amend(kind: type, reduced: Any, fill_with: Callable[..., object]) -> Any:
    """`fill_with` gets the class; and its identity, its aspects' views and a call that fills it."""
    make, arguments, state, _, _, fill = reduced
    attributes = state[0]
    for name in ("__slotnames__", "__annotations_cache__", "__annotate__"):  # made on demand
        attributes.pop(name, None)
    if sys.version_info >= (3, 14) and "__annotations__" not in attributes:
        attributes["__annotations__"] = functions.annotations_of(kind)
    if issubclass(kind, enum.Enum):
        for name, member in kind.__members__.items():  # aliases too
            arguments[3][name] = member.value
            attributes.pop(name, None)
    else:
        make, arguments = make_class, arguments[:4]
        for name, item in structure.written_in(vars(kind)).items():
            if type(item) is not types.MemberDescriptorType:  # even if a base has the same, for now
                attributes[name] = item
        if "__slots__" in vars(kind) and not issubclass(kind, tuple):  # NamedTuple sets its own
            arguments[3]["__slots__"] = vars(kind)["__slots__"]
    identity = parts.identity_of(kind)
    views = {each.name: each.view(kind) for each in structure.kind_of(type(kind)).aspects[1:]}
    state = identity, {"class": attributes, **views}, fill, state
    return find_class, (identity, make, arguments), state, None, None, fill_with


def find_class(identity: str, make: Callable[..., type], arguments: tuple[Any, ...]) -> Any:
    """A class is one object in a process, however many parts have it."""
    return parts.definition_of(identity) or make(*arguments)


class _Stopper:
    """`type.__new__` calls `__set_name__` with the finished class, before `__init_subclass__`."""

    made: Any = None

    def __set_name__(self, owner: type, _: str) -> None:
        self.made = owner
        raise InterruptedError


def make_class(meta: type, name: str, bases: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    """An empty class, made without the user's hooks: all that they did is in the pickle."""
    attributes = {sys.intern(key): value for key, value in attributes.items()}
    resolved = types.resolve_bases(bases)
    if any(_has_hook(kind, "__init_subclass__") for base in resolved for kind in base.__mro__):
        stopper = _Stopper()
        try:
            type.__new__(meta, name, resolved, {**attributes, "stopper": stopper})
        except (InterruptedError, RuntimeError):  # Python 3.11 wraps it
            if stopper.made is None:
                raise
        type.__delattr__(stopper.made, "stopper")
        if issubclass(meta, abc.ABCMeta):
            internals.finish_abstract_class(stopper.made)
        return stopper.made
    if not any(_has_hook(kind, "__new__") or _has_hook(kind, "__init__") for kind in meta.__mro__):
        return types.new_class(name, bases, {"metaclass": meta}, lambda n: n.update(attributes))
    plain: Any = next(kind for kind in meta.__mro__ if not functions.is_users(kind))
    if resolved is not bases:
        attributes["__orig_bases__"] = bases
    return plain.__new__(meta, name, resolved, attributes)


def _has_hook(kind: type, name: str) -> bool:
    return isinstance(vars(kind).get(name), _IN_PYTHON) and functions.is_users(kind)


def reduce_typing(value: Any) -> Any:
    """These pickle by a name that only the script has, or hold its globals. Else NotImplemented."""
    kind, name = type(value).__name__, getattr(value, "__name__", "")
    if kind == "ForwardRef":
        return _make_forward_reference, (value.__forward_arg__, value.__forward_module__)
    if kind not in (*_PARAMETERS, "TypeAliasType", "NewType"):
        return NotImplemented
    module = getattr(value, "__module__", None)
    if module != "__main__" and getattr(sys.modules.get(str(module)), name, None) is value:
        return NotImplemented
    if kind == "NewType":
        return typing.NewType, (name, value.__supertype__), {"__module__": module}
    held, room = list[Any](), list[Any]()  # `room` gets what is held, once the object is made
    if kind == "TypeAliasType":
        held.append(_evaluated(value, "__value__", Any))
        declared = ", ".join(_declaration(each, held) for each in value.__type_params__)
        text = f"type {name}{declared and f'[{declared}]'} = __held__[0]"
        identities = list(map(parts.identity_of, value.__type_params__))
        return _make_alias, (text, module, identities, room), (room, held), None, None, _fill
    identity, declared = parts.identity_of(value), _declaration(value, held)
    if kind == "TypeVar" and not getattr(value, "__infer_variance__", False):
        if not _has_default(value):
            return NotImplemented
        words = "bound", "default", "covariant", "contravariant"
        options = {word: getattr(value, f"__{word}__") for word in words}
        return _find_parameter, (identity, kind, (name, *value.__constraints__), options)
    if held:
        return _declare_parameter, (identity, declared, room), (room, held), None, None, _fill
    return _find_parameter, (
        identity,
        kind,
        (name,),
        {"infer_variance": True} if kind == "TypeVar" else {},
    )


def _declaration(parameter: Any, held: list[Any]) -> str:
    """Its bound and default may name the class that has it, so they are read later, from `held`."""

    def later(value: Any) -> str:
        held.append(value)
        return f"__held__[{len(held) - 1}]"

    text = _PARAMETERS[type(parameter).__name__] + str(parameter.__name__)
    if type(parameter) is typing.TypeVar:
        if constraints := _evaluated(parameter, "__constraints__", ()):
            text += f": ({', '.join(map(later, constraints))},)"
        elif (bound := _evaluated(parameter, "__bound__", None)) is not None:
            text += f": {later(bound)}"
    if _has_default(parameter):
        text += f" = {later(_evaluated(parameter, '__default__', Any))}"
    return text


def _has_default(parameter: Any) -> bool:
    return sys.version_info >= (3, 13) and parameter.has_default()


def _evaluated(value: Any, attribute: str, otherwise: Any) -> Any:
    """It may name what only a type checker imports."""
    with contextlib.suppress(NameError):
        return getattr(value, attribute)
    return otherwise


def _make_forward_reference(text: str, module: str | None) -> Any:
    return typing.ForwardRef(text, module=module)


def _find_parameter(identity: str, kind: str, arguments: Any, options: dict[str, Any]) -> Any:
    if (found := parts.definition_of(identity)) is None:
        parts.identify(found := getattr(typing, kind)(*arguments, **options), identity)
    return found


def _declare_parameter(identity: str, declared: str, held: list[Any]) -> Any:
    if (found := parts.definition_of(identity)) is None:
        alias = _make_alias(f"type Alias[{declared}] = None", __name__, [identity], held)
        (found,) = alias.__type_params__
    return found


def _make_alias(statement: str, module: str, identities: list[str], held: list[Any]) -> Any:
    """Only the statement makes an alias that can name itself."""
    namespace: dict[str, Any] = {"__name__": module, "__held__": held}
    exec(statement, namespace)
    _, alias = namespace.popitem()
    for parameter, identity in zip(alias.__type_params__, identities, strict=True):
        if parts.definition_of(identity) is None:
            parts.identify(parameter, identity)
    return alias


def _fill(_: Any, state: tuple[list[Any], list[Any]]) -> None:
    state[0].extend(state[1])
