"""Namespaces: which variables a function may use, and where another process has them."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import operator
import os
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from zrt.values.program import functions, leaves, parts, structure
from zrt.values.program.additions import HELD, Additions, can_be_found, containers_in
from zrt.values.program.parts import Key

_SEPARATOR = "\0"
_assigned: weakref.WeakKeyDictionary[ModuleType, tuple[object, set[str]]]
_assigned = weakref.WeakKeyDictionary()


class Need(NamedTuple):
    namespace: Mapping[str, Any]
    is_named: bool = True  # otherwise the code may look it up, as `getattr` and `globals` do
    is_assigned: bool = False


def add_needs(needs: dict[Key, Need], more: Iterable[tuple[Key, Need]]) -> None:
    for key, need in more:
        if (known := needs.setdefault(key, need)) is not need:
            is_named, is_assigned = map(operator.or_, known[1:], need[1:])
            needs[key] = Need(need.namespace, is_named, is_assigned)


def is_users(module: Any) -> bool:
    if type(module) is not ModuleType or module is sys.modules.get("__main__"):
        return False
    return not functions.is_library_file(vars(module).get("__file__"))


def id_of(module: ModuleType, scope: str = "") -> str:
    return _SEPARATOR.join([module.__name__, scope, module.__file__ or ""])


def is_imported(name: str) -> bool:
    """Whether the namespace with this id is that of a module or of a named thing in one."""
    return _SEPARATOR in name


def describe(key: Key) -> str:
    return ".".join(filter(None, [*key[0].split(_SEPARATOR)[:-1][:2], key[1]]))


def module_of(function: FunctionType) -> ModuleType | None:
    """The imported module that has its globals."""
    name = function.__globals__.get("__name__")
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    return module if getattr(module, "__dict__", None) is function.__globals__ else None


class Namespaces:
    """`is_owner` says that this process's script is that of the others. Else they get a copy."""

    def __init__(self, *, is_owner: bool) -> None:
        self.is_owner = is_owner
        self.inherited: dict[int, str] = {}  # their ids, by the id of their dicts
        self.shares_script = False  # with a plain fork, which finds the script's code by name too
        self._additions: dict[int, Additions] = {}

    def additions_to(self, code: Any) -> Additions | None:
        """For code that the other process gets by importing its module."""
        if self.is_owner and id(code) not in self._additions and can_be_found(code):
            self._additions[id(code)] = Additions(code)
        return self._additions.get(id(code))

    def goes_by_name(self, code: Any) -> bool:
        """In an inherited module, the name would give what it stood for at the fork."""
        if self.shares_script and functions.is_named_in(sys.modules["__main__"], code):
            return True
        if functions.is_static(code) or not functions.is_importable(code):
            return functions.is_static(code)
        return not self.inherited or id(vars(sys.modules[code.__module__])) not in self.inherited

    def id_of(self, function: FunctionType, is_imported: bool = False) -> str | None:
        """That of its globals. None if they are a library's.

        A function that goes by value has no need of its module, unless other functions there assign
        to its globals: a copy of those would soon differ from the module's own.
        """
        namespace = function.__globals__
        if known := self.inherited.get(id(namespace)):
            return known
        if (module := module_of(function)) is None or functions.goes_by_value(module.__name__):
            is_script = self.is_owner and namespace is functions.script_globals()
            return parts.SCRIPT if is_script else parts.namespace_id(namespace)
        if not is_users(module):
            return None
        used = functions.uses_of(function.__code__).globals
        if is_imported or not _assigned_in(module).isdisjoint(used):
            return id_of(module)
        return parts.namespace_id(namespace)

    def needs_of(self, code: Any, is_imported: bool = False) -> Iterator[tuple[Key, Need]]:
        """`is_imported` is for code that the other process gets by importing its module."""
        if type(code) is FunctionType:
            yield from self._of_function(code, self.id_of(code, is_imported))
        if is_imported and (additions := self.additions_to(code)):
            for scope, namespace, used in additions.variables:
                yield (id_of(sys.modules[code.__module__], scope), used), Need(namespace)
        if self.is_owner and not is_imported and functions.is_in_script(code):
            # So that the standard pickle finds it by name there too.
            yield (parts.SCRIPT, code.__qualname__), Need(functions.script_globals())

    def all_of(self, module: ModuleType) -> Iterator[tuple[Key, Need]]:
        if self.is_owner and is_users(module):
            yield from _all_in(id_of(module), vars(module))

    def _of_function(self, function: FunctionType, name: str | None) -> Iterator[tuple[Key, Need]]:
        if name is None:
            return
        uses, namespace = functions.uses_of(function.__code__), function.__globals__
        if self.is_owner or not is_imported(name):
            for used in uses.globals:
                yield (name, used), Need(namespace, True, used in uses.rebound)
            if "globals" in uses.globals or "eval" in uses.globals:
                yield from _all_in(name, namespace)
        if not self.is_owner:
            return
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        named = [(used, namespace.get(used)) for used in uses.globals]
        named += [(used, item) for used, cell in cells for item in functions.contents_of(cell)]
        named += _imported_by(function)
        modules: list[tuple[str, Any]] = [
            (used, module) for used, module in named if is_users(module)
        ]
        for known_as, module in modules:
            name, namespace = id_of(module), vars(module)
            for used in sorted(uses.attributes):
                yield (name, used), Need(namespace)
                if is_users(inner := namespace.get(used)) and (used, inner) not in modules:
                    modules.append((used, inner))
            if known_as in uses.passed:
                yield from self.all_of(module)


def _all_in(name: str, namespace: dict[str, Any]) -> Iterator[tuple[Key, Need]]:
    """The empty name stands for the set of names. IPython's history begins with underscores."""
    hidden = "__" if is_imported(name) else "_"
    for used in ("", *namespace):
        if not used.startswith(hidden):
            yield (name, used), Need(namespace, is_named=False)


def _imported_by(function: FunctionType) -> Iterator[tuple[str, ModuleType | None]]:
    package = function.__globals__.get("__package__")
    for name in functions.uses_of(function.__code__).imports:
        with contextlib.suppress(ImportError):
            full = importlib.util.resolve_name(name, package)
            for each in (full, full.partition(".")[0]):
                yield each.rpartition(".")[2], sys.modules.get(each)


def _assigned_in(module: ModuleType) -> set[str]:
    """The globals that its functions assign to."""
    if (known := _assigned.get(module)) is None or known[0] is not module.__spec__:
        names: set[str] = set()
        pending, seen = list(vars(module).values()), set()
        for item in pending:
            is_code = issubclass(type(item), type | FunctionType | structure.CACHED_FUNCTION)
            if is_code and item.__module__ == module.__name__ and id(item) not in seen:
                seen.add(id(item))
                pending += functions.code_beside(item, goes_by_name=True)
                if type(item) is FunctionType and functions.assigns_globals(item.__code__):
                    names |= functions.uses_of(item.__code__).rebound
        known = _assigned[module] = module.__spec__, names
    return known[1]


def comes_with_import(name: str, value: Any) -> bool:
    if type(value) is ModuleType or name.startswith("__"):
        return True
    is_named = callable(value) and getattr(value, "__qualname__", None) == name
    return is_named and functions.is_importable(value)


def installed_globals_of(function: FunctionType) -> dict[str, Any]:
    """Those that a function of an installed package takes along, if it goes by value."""
    namespace, found = function.__globals__, {}
    uses = functions.uses_of(function.__code__)
    if functions.is_installed_file(namespace.get("__file__") or ""):
        for name in sorted((namespace.keys() & uses.globals) - uses.rebound):
            value = namespace[name]
            # pytest adds modules under names that no import could bind.
            if not (name.isidentifier() and comes_with_import(name, value)):
                with contextlib.suppress(Exception):  # each process has its own connection or lock
                    cloudpickle.dumps(value, 5, buffer_callback=lambda _: False)
                    found[name] = value
    return found


def take_globals(function: FunctionType, module: str, sent: dict[str, Any]) -> None:
    """Where the package's own object is the same, it is kept, since others may refer to it."""
    own = vars(importlib.import_module(module))
    other = {k: v for k, v in sent.items() if k not in own or not leaves.are_same(own[k], v)}
    function.__globals__.update({**own, **other})


class _ClassVariables(MutableMapping[str, Any]):
    def __init__(self, kind: type) -> None:
        self._kind = kind

    def __getitem__(self, name: str) -> Any:
        return vars(self._kind)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        type.__setattr__(self._kind, name, value)

    def __delitem__(self, name: str) -> None:
        type.__delattr__(self._kind, name)

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self._kind))

    def __len__(self) -> int:
        return len(vars(self._kind))


def name_in(namespace: str) -> str:
    return namespace.partition(_SEPARATOR)[0]


def namespace_of(key: Key) -> MutableMapping[str, Any] | None:
    """Import it. None if that fails, which is an error only for code that does need the module.

    None also for a path in a module that lies elsewhere here, since it may follow from `__file__`.
    """
    name, scope, file = key[0].split(_SEPARATOR)
    with contextlib.suppress(Exception):
        module = importlib.import_module(name)
        owner = operator.attrgetter(scope.removesuffix(HELD))(module) if scope else module
        if scope.endswith(HELD):
            return containers_in(owner)
        found = _ClassVariables(owner) if isinstance(owner, type) else vars(owner)
        own = found.get(key[1])
        if module.__file__ == file or not (isinstance(own, str | Path) and os.path.isabs(own)):
            return found
    return None
