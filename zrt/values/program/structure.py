"""What objects hold, by their type: how to read it and how to change it, running no user's code."""

from __future__ import annotations

import abc
import collections
import contextlib
import dataclasses
import enum
import functools
import gc
import re
import sys
import weakref
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from zrt.values.program import functions, internals


class Marker(enum.Enum):
    ABSENT = enum.auto()


ABSENT = Marker.ABSENT
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
CACHED_FUNCTION: type = type(functools.cache(abs))


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Aspect:
    """One way in which an object holds others.

    `view` gives a dict if it is keyed, and `put` then takes a key and a value, or ABSENT. Otherwise
    both deal in all the items.
    """

    name: str
    view: Callable[[Any], Any]
    put: Callable[..., object] | None = None
    is_keyed: bool = False
    can_change: bool = True


class Leaf(enum.Enum):
    """State that no aspect shows."""

    BYTES = enum.auto()  # an array, a tensor or a random generator
    HIDDEN = enum.auto()  # only its pickle tells. With no pickle, it is opaque
    OPAQUE = enum.auto()  # it is compared by identity
    WEAK = enum.auto()  # a weak reference, whose target must not be held
    HANDLE = enum.auto()  # zrt's own, and so is that
    REFERENCE = enum.auto()  # an executor, a future or an actor, which each call must send anew


BY_IDENTITY = Leaf.OPAQUE, Leaf.WEAK  # only a fork can have these


class Kind(NamedTuple):
    aspects: tuple[Aspect, ...] = ()
    leaf: Leaf | None = None
    is_constant: bool = False  # it does not matter which copy a process has
    is_code: bool = False  # it may go by its name
    is_users: bool = False  # the type is
    has_own_pickle: bool = False
    is_private: bool = False  # a library's object, whose attributes only that library understands


def _put_item(target: Any, key: Any, value: Any, kind: Any = dict) -> None:
    if value is not ABSENT:
        kind.__setitem__(target, key, value)
    elif dict.__contains__(target, key):
        kind.__delitem__(target, key)


def _attributes(instance: Any) -> Any:
    return object.__getattribute__(instance, "__dict__")


def _refill(kind: Any, extend: Callable[..., object], target: Any, items: list[Any]) -> None:
    kind.clear(target)
    extend(target, items)


@functools.lru_cache(maxsize=256)
def _slots_of(kind: type) -> dict[str, Any]:
    members = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
    return {n: slot for each in members for n, slot in each if type(slot) is MemberDescriptorType}


def _slots(instance: Any) -> dict[str, Any]:
    found = {}
    for name, slot in _slots_of(type(instance)).items():  # type: ignore[arg-type]
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(instance)
    return found


def _put_slot(instance: Any, name: str, value: Any) -> None:
    slot = _slots_of(type(instance))[name]  # type: ignore[arg-type]
    slot.__set__(instance, value)
    if value is ABSENT:
        slot.__delete__(instance)


def _of_function(function: Any) -> dict[str, Any]:
    return {
        "__code__": function.__code__,
        "__defaults__": function.__defaults__,
        "__kwdefaults__": function.__kwdefaults__,
        "__closure__": function.__closure__,
        **function.__dict__,
    }


def _put_attribute(kind: Any, target: Any, name: str, value: Any) -> None:
    kind.__setattr__(target, name, value)
    if value is ABSENT:
        kind.__delattr__(target, name)


def _of_cell(cell: CellType) -> dict[str, Any]:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:
        return {}


_is_machinery = functools.cache(re.compile(r"_.*_|_abc_impl|_fields|_is_protocol").fullmatch)
_SET_BY_PYTHON = "__module__", "__doc__", "__firstlineno__", "__slots__", "__annotate_func__"
_SPECIAL_FROM = "functools", "unittest.mock"  # their objects stand in for methods


def written_in(attributes: Any) -> dict[str, Any]:
    """Those of a class's attributes that its author wrote."""
    return {
        name: item
        for name, item in attributes.copy().items()
        if not _is_machinery(name) or _is_written_special(name, item)
    }


def _of_class(kind: type) -> dict[str, Any]:
    return written_in(vars(kind)) | {"__bases__": kind.__bases__}


def _is_written_special(name: str, item: Any) -> bool:
    function = item.__func__ if type(item) in (classmethod, staticmethod) else item
    if type(item).__module__ in _SPECIAL_FROM:
        return name.startswith("__")
    if type(item) in ATOMS:  # such as `__hash__ = None`, or an ORM's `__tablename__`
        return name.startswith("__") and name not in _SET_BY_PYTHON
    if type(function) is not FunctionType or name.startswith("__annotate"):
        return False
    return not functions.is_library_code(function.__code__)


def _put_class(target: Any, _: str, kind: Any) -> None:
    if kind is not ABSENT and kind is not type(target):
        vars(object)["__class__"].__set__(target, kind)


def _put_factory(target: Any, _: str, factory: Any) -> None:
    target.default_factory = None if factory is ABSENT else factory


def _of_members(kind: type) -> dict[str, Any]:
    """An enum's members go by their names, so their attributes count as the class's."""
    return {
        sys.intern(f"{name}.{key}"): item
        for name, member in vars(kind).get("_member_map_", {}).items()
        for key, item in vars(member).copy().items()
        if key[-1:] != "_" or (key == "_value_" and type(item) not in ATOMS)
    }


def _put_in_member(kind: Any, path: str, value: Any) -> None:
    name, _, key = path.rpartition(".")
    _put_item(vars(kind[name]), key, value)


@functools.lru_cache(maxsize=1)
def _standard_registrations(_token: object) -> weakref.WeakKeyDictionary[type, dict[type, bool]]:
    found = weakref.WeakKeyDictionary[type, dict[type, bool]]()
    for module in filter(None, map(sys.modules.get, ("collections.abc", "numbers", "os", "io"))):
        for base in [item for item in vars(module).values() if type(item) is abc.ABCMeta]:
            for kind in internals.registered_in(base):
                found.setdefault(kind, {})[base] = False
    return found


def _registrations(kind: type) -> dict[type, bool]:
    """True for a class that is registered with it, and False for a standard ABC that has it."""
    found = _standard_registrations(abc.get_cache_token()).get(kind, {})
    if isinstance(kind, abc.ABCMeta):
        return found | dict.fromkeys(internals.registered_in(kind), True)
    return found


def _put_registration(kind: Any, other: Any, is_base: Any) -> None:
    if is_base is not ABSENT:
        abc.ABCMeta.register(*((kind, other) if is_base else (other, kind)))
    elif (was_base := _registrations(kind).get(other)) is not None:
        internals.unregister(*((kind, other) if was_base else (other, kind)))
        _standard_registrations.cache_clear()


def _put_in_registry(generic: Any, kind: type, function: Any) -> None:
    if function is not ABSENT:
        generic.register(kind, function)
    else:
        gc.get_referents(generic.registry)[0].pop(kind, None)
        generic._clear_cache()


def target_of(weak: Any) -> Any:
    """That of a weak reference or proxy. None if it has died."""
    if issubclass(type(weak), weakref.ref):
        return weakref.ref.__call__(weak)
    with contextlib.suppress(ReferenceError, AttributeError):
        return weak.__getattribute__.__self__
    return None


def _keyed(name: str, view: Callable[[Any], Any], put: Callable[..., object]) -> Aspect:
    return Aspect(name, view, put, is_keyed=True)


def _items(kind: Any, extend: Callable[..., object]) -> Aspect:
    def view(items: Any) -> Any:
        return items if type(items) is kind else list(kind.__iter__(items))

    return Aspect(kind.__name__, view, functools.partial(_refill, kind, extend))


def _held(view: Callable[[Any], Any], *, can_change: bool = True) -> tuple[Aspect]:
    return (Aspect("held", view, can_change=can_change),)


_ORDERED = collections.OrderedDict
DICT = _keyed("dict", lambda d: d if type(d) is dict else dict(dict.items(d)), _put_item)
ORDERED = _keyed(
    "ordered", lambda d: dict(_ORDERED.items(d)), functools.partial(_put_item, kind=_ORDERED)
)
ATTRIBUTES = _keyed("attributes", _attributes, lambda o, k, v: _put_item(_attributes(o), k, v))
SLOTS = _keyed("slots", _slots, _put_slot)
FUNCTION = _keyed("function", _of_function, functools.partial(_put_attribute, object))
CELL = _keyed("cell", _of_cell, functools.partial(_put_attribute, object))
CLASS = _keyed("class", _of_class, functools.partial(_put_attribute, type))
LIST, SET = _items(list, list.extend), _items(set, set.update)
DEQUE = _items(collections.deque, collections.deque.extend)
TYPE = _keyed("type", lambda instance: {"__class__": type(instance)}, _put_class)
FACTORY = _keyed("factory", lambda d: {"": d.default_factory}, _put_factory)
MEMBERS = _keyed("members", _of_members, _put_in_member)
REGISTERED = _keyed("registered", _registrations, _put_registration)
GENERIC = _keyed("generic", lambda f: dict(functions.registry_of(f)), _put_in_registry)
OF_CODE = CLASS, MEMBERS, REGISTERED, FUNCTION, GENERIC
BY_NAME = {
    aspect.name: aspect
    for aspect in (
        DICT,
        ORDERED,
        ATTRIBUTES,
        SLOTS,
        TYPE,
        FACTORY,
        CELL,
        LIST,
        SET,
        DEQUE,
        *OF_CODE,
    )
}
(TUPLE,) = _held(lambda t: t if type(t) is tuple else (*tuple.__iter__(t),), can_change=False)
(WRAPPED,) = _held(lambda wrapper: [getattr(wrapper, "__wrapped__", None)], can_change=False)
(OBJECTS,) = _held(lambda array: array.ravel().tolist() if array.dtype == object else ())
_METHOD = _held(lambda method: [method.__func__, method.__self__], can_change=False)
_FUNC = _held(lambda method: [method.__func__], can_change=False)
_WEAK = _held(lambda weak: [item for pair in list(weak.items()) for item in pair])

# By the qualified name of a base class, so that no module needs to be imported for its types.
_CONSTANT_BASES = frozenset(
    """builtins.range builtins.slice builtins.code builtins.ellipsis builtins.NotImplementedType
    builtins.member_descriptor builtins.getset_descriptor builtins.method_descriptor
    builtins.wrapper_descriptor pathlib.PurePath re.Pattern decimal.Decimal enum.Enum uuid.UUID
    fractions.Fraction logging.Logger datetime.date datetime.time datetime.timedelta
    datetime.tzinfo types.GenericAlias types.UnionType typing._Final typing.Union typing.TypeVar
    typing.ParamSpec typing.TypeVarTuple typing.TypeAliasType typing.NewType numpy.ufunc
    numpy.dtype numpy.number numpy.bool numpy.datetime64 numpy.character
    numpy._ArrayFunctionDispatcher torch.dtype torch.device collections._tuplegetter
    _collections._tuplegetter""".split()  # noqa: SIM905
)
_LEAF_BASES = {
    **dict.fromkeys(("builtins.bytearray", "array.array", "torch.Tensor"), Leaf.BYTES),
    **dict.fromkeys(("_random.Random", "numpy.ndarray", "torch._C.Generator"), Leaf.BYTES),
    "numpy.random.bit_generator.BitGenerator": Leaf.BYTES,
    "numpy.random._generator.Generator": Leaf.BYTES,
    "numpy.random.mtrand.RandomState": Leaf.BYTES,
    **dict.fromkeys(("_io.BytesIO", "_io.StringIO"), Leaf.HIDDEN),
    **dict.fromkeys(
        (f"weakref.{n}Type" for n in ("Reference", "Proxy", "CallableProxy")), Leaf.WEAK
    ),
    **dict.fromkeys(
        """_io._IOBase _thread._local _thread.lock _thread.RLock threading.Thread _socket.socket
        builtins.generator builtins.coroutine builtins.async_generator builtins.frame
        builtins.traceback random.SystemRandom pyarrow.lib.Array
        pyarrow.lib.ChunkedArray pyarrow.lib._Tabular pyarrow.lib.DataType""".split(),  # noqa: SIM905
        Leaf.OPAQUE,
    ),
}
_HOLDING_BASES = {
    "builtins.dict": (DICT,),
    "collections.OrderedDict": (ORDERED,),
    "collections.defaultdict": (DICT, FACTORY),
    "builtins.list": (LIST,),
    "builtins.set": (SET,),
    "collections.deque": (DEQUE,),
    "builtins.tuple": (TUPLE,),
    "builtins.frozenset": _held(lambda items: list(frozenset.__iter__(items)), can_change=False),
    "builtins.mappingproxy": _held(gc.get_referents, can_change=False),
    "builtins.classmethod": _FUNC,
    "builtins.staticmethod": _FUNC,
    "builtins.property": _held(lambda p: [p.fget, p.fset, p.fdel], can_change=False),
    "functools.partial": _held(lambda p: [p.func, *p.args, *p.keywords.values()]),
    "_contextvars.ContextVar": _held(lambda variable: [variable.get(ABSENT)]),
    **dict.fromkeys((f"builtins.{n}" for n in ("int", "float", "complex", "str", "bytes")), ()),
    "types.SimpleNamespace": (),
}
_KINDS: dict[type, Kind] = {
    **dict.fromkeys(ATOMS, Kind(is_constant=True)),
    FunctionType: Kind((FUNCTION,), is_code=True),
    CACHED_FUNCTION: Kind((WRAPPED,), is_code=True),
    CellType: Kind((CELL,)),
    MethodType: Kind(_METHOD),
    BuiltinFunctionType: Kind(_held(lambda method: [method.__self__], can_change=False)),
    **dict.fromkeys((weakref.WeakKeyDictionary, weakref.WeakValueDictionary), Kind(_WEAK)),
    weakref.WeakSet: Kind(_held(list)),
}
_PICKLING = "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"
_HEAP_TYPE, _CLOSED_TYPE = 1 << 9, 1 << 7 | 1 << 8
_found: weakref.WeakKeyDictionary[type, Kind] = weakref.WeakKeyDictionary()


def kind_of(kind: type) -> Kind:
    if (known := _KINDS.get(kind) or _found.get(kind)) is None:
        known = _found[kind] = _classify(kind)
    return known


def declare(kind: type, about: Kind) -> None:
    _KINDS[kind] = about


def is_heap_type(kind: type) -> bool:
    return bool(kind.__flags__ & _HEAP_TYPE)


def _is_native(kind: type) -> bool:
    """Whether code in C gives its instances state."""
    if kind.__basicsize__ == object.__basicsize__:
        return False
    has_own_new = type(vars(kind).get("__new__")) is BuiltinFunctionType
    return has_own_new or not is_heap_type(kind) or bool(kind.__flags__ & _CLOSED_TYPE)


def _classify(kind: type) -> Kind:
    if issubclass(kind, type):
        return Kind(
            (CLASS, REGISTERED) + (MEMBERS,) * issubclass(kind, enum.EnumType), is_code=True
        )
    names = {base: f"{base.__module__}.{base.__name__}" for base in kind.__mro__}
    packages = {name.partition(".")[0] for name in names.values()}
    is_users = is_heap_type(kind) and functions.is_users(kind)
    base = Kind(is_users=is_users)
    if issubclass(kind, ModuleType) or not _CONSTANT_BASES.isdisjoint(
        name.replace("pathlib._local", "pathlib") for name in names.values()
    ):
        return base._replace(is_constant=True)
    if "zrt" in packages and not issubclass(kind, BaseException | tuple):
        is_reference = any(name.startswith("zrt.calls.") for name in names.values())
        return base._replace(leaf=Leaf.REFERENCE if is_reference else Leaf.HANDLE)
    if "multiprocessing" in packages:
        return base._replace(leaf=Leaf.OPAQUE)
    getter = next((vars(b)["__dict__"] for b in kind.__mro__ if "__dict__" in vars(b)), None)
    has_dict = type(getter) in (GetSetDescriptorType, MemberDescriptorType)
    own = (ATTRIBUTES,) * has_dict + (SLOTS,) * bool(_slots_of(kind))  # type: ignore[arg-type]
    own += (TYPE,) * (bool(own) and not functions.is_static(kind))
    if leaf := next(filter(None, map(_LEAF_BASES.get, names.values())), None):
        is_array = "numpy.ndarray" in names.values()
        has_attributes = is_array or "torch.Tensor" in names.values()
        return base._replace(aspects=own * has_attributes + (OBJECTS,) * is_array, leaf=leaf)
    native = next(filter(_is_native, kind.__mro__), None)
    if native is not None and names[native] not in _HOLDING_BASES:
        return base._replace(leaf=Leaf.HIDDEN)
    in_python = [b for b in kind.__mro__[:-1] if not _is_native(b)]
    is_plain = hasattr(kind, "__dataclass_fields__") or bool(packages & {"argparse", "collections"})
    return base._replace(
        aspects=(_HOLDING_BASES[names[native]] if native else ()) + own,
        has_own_pickle=any(name in vars(b) for b in in_python for name in _PICKLING),
        is_private=bool(in_python) and not is_users and not is_plain,
    )
