"""The variables of the user's own modules, which code that goes by name does not bring with it.

Another process imports such a module, and then takes the values that the owner has, as a fork would
have them. Where its own value is the same it keeps that object, since other things may refer to it.
"""

from __future__ import annotations

import ast
import contextlib
import enum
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

from zrt.values.program import functions, parts
from zrt.values.program.parts import Key

# In a binding, in the place of an identity: the owner has the value that the module's text gives.
AS_WRITTEN = "as written"
_SEPARATOR = "\0"
_SIMPLE = bool, int, float, str, Path, enum.Enum

Variables = dict[Key, Mapping[str, Any]]  # each with its namespace


class _Source(NamedTuple):
    spec: object
    literals: dict[str, Any]  # by dotted name
    rebound: frozenset[str]  # the names in its `global` statements


_sources: weakref.WeakKeyDictionary[ModuleType, _Source] = weakref.WeakKeyDictionary()


def is_users(module: Any) -> bool:
    if type(module) is not ModuleType or module is sys.modules.get("__main__"):
        return False
    return not functions.is_library_file(vars(module).get("__file__"))


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or kind.__module__ == "__main__" or is_users(module)


def is_key(key: Key) -> bool:
    return _SEPARATOR in key[0]


def _namespace_id(module: ModuleType, kind: type | None = None) -> str:
    words = module.__name__, kind.__qualname__ if kind else "", module.__file__ or ""
    return _SEPARATOR.join([parts.this_process(), *words])


def imported_module_of(function: FunctionType) -> str | None:
    """The module that must be imported for the function's globals, or None if they are copied.

    A copy of a variable that functions assign to would soon differ from the module's own.
    """
    if (module := _module_of(function)) is None:
        return None
    used = functions.uses_of(function.__code__).globals
    is_copied = is_users(module) and (
        functions.goes_by_value(module.__name__) or _source_of(module).rebound.isdisjoint(used)
    )
    return None if is_copied else module.__name__


def _module_of(function: FunctionType) -> ModuleType | None:
    name = function.__globals__.get("__name__")
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    return module if getattr(module, "__dict__", None) is function.__globals__ else None


class Search:
    """Finds the variables that functions and classes may use, and those that they assign to."""

    def __init__(self) -> None:
        self.variables: Variables = {}
        self.assigned: set[Key] = set()
        self._seen: dict[int, Any] = {}

    def extend(self, code: Iterable[Any]) -> Variables:
        """Gives the new ones."""
        found: Variables = {}
        pending = list(code)
        for item in pending:
            if id(item) in self._seen:
                continue
            self._seen[id(item)] = item
            if isinstance(item, type):
                reached = self._of_class(item, pending)
            elif type(item) is FunctionType and not functions.is_library_code(item.__code__):
                reached = self._of_function(item)
            else:
                pending += _wrapped_by(item)
                continue
            for key, namespace in reached:
                if key not in self.variables:
                    found[key] = self.variables[key] = namespace
                    pending += [namespace.get(key[1])]
        return found

    def _of_class(self, kind: type, pending: list[Any]) -> Iterator[tuple[Key, Mapping[str, Any]]]:
        module = sys.modules.get(kind.__module__)
        if module is None or not is_users(module) or not functions.is_importable(kind):
            return
        pending += kind.__bases__
        for name, member in list(vars(kind).items()):
            if callable(member) or hasattr(type(member), "__get__"):
                pending.append(member)
            elif not (name.endswith("_") or name == "_abc_impl" or issubclass(kind, enum.Enum)):
                yield (_namespace_id(module, kind), name), vars(kind)

    def _of_function(self, function: FunctionType) -> Iterator[tuple[Key, Mapping[str, Any]]]:
        uses, home = functions.uses_of(function.__code__), _module_of(function)
        is_imported = functions.is_importable(function) or imported_module_of(function)
        if home and is_users(home) and is_imported:
            name = _namespace_id(home)
            yield from (((name, used), vars(home)) for used in uses.globals)
            self.assigned.update((name, used) for used in uses.rebound)
        values = [*map(function.__globals__.get, uses.globals), *functions.closure_of(function)]
        modules: list[Any] = list(filter(is_users, [*values, *_imported_by(function)]))
        for module in modules:
            namespace, name = vars(module), _namespace_id(module)
            # Simple values go even if unnamed, for `getattr` and for code that is given the module.
            simple = (key for key, value in list(namespace.items()) if isinstance(value, _SIMPLE))
            for used in sorted((uses.attributes & namespace.keys()).union(simple)):
                yield (name, used), namespace
                if is_users(namespace[used]) and namespace[used] not in modules:
                    modules.append(namespace[used])


def _imported_by(function: FunctionType) -> Iterator[ModuleType | None]:
    package = function.__globals__.get("__package__")
    for name in functions.uses_of(function.__code__).imports:
        with contextlib.suppress(ImportError):
            full = importlib.util.resolve_name(name, package)
            yield from map(sys.modules.get, (full, full.partition(".")[0]))


def _wrapped_by(value: Any) -> list[Any]:
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, classmethod | staticmethod):
        return [value.__func__]
    attributes = getattr(value, "__dict__", {}) if callable(value) else {}
    return [attributes["__wrapped__"]] if "__wrapped__" in attributes else []


def comes_with_import(name: str, value: Any) -> bool:
    if isinstance(value, ModuleType) or name.startswith("__"):
        return True
    is_named = callable(value) and getattr(value, "__qualname__", None) == name
    return is_named and functions.is_importable(value)


def is_as_written(key: Key, value: Any) -> bool:
    _, name, scope, _ = key[0].split(_SEPARATOR)
    if (module := sys.modules.get(name)) is None:
        return False
    literals, variable = _source_of(module).literals, f"{scope}.{key[1]}".lstrip(".")
    return variable in literals and _is_literal(value, literals[variable])


def _is_literal(value: Any, literal: Any) -> bool:
    if type(value) is not type(literal):
        return False
    if isinstance(literal, dict):
        return _is_literal(list(value.items()), list(literal.items()))
    if isinstance(literal, list | tuple):
        return len(value) == len(literal) and all(map(_is_literal, value, literal))
    return bool(value == literal)


def _source_of(module: ModuleType) -> _Source:
    """As it was when first asked for, or when the module was last reloaded."""
    if (known := _sources.get(module)) is None or known.spec is not module.__spec__:
        tree = ast.Module([], [])
        with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
            tree = ast.parse(Path(module.__file__ or "").read_bytes())
        names = (n for node in ast.walk(tree) if type(node) is ast.Global for n in node.names)
        known = _sources[module] = _Source(module.__spec__, _literals(tree), frozenset(names))
    return known


def _literals(scope: ast.Module | ast.ClassDef) -> dict[str, Any]:
    """The variables to which one statement gives a literal, and which no other mentions."""
    found: dict[str, Any] = {}
    for statement in scope.body:
        if isinstance(statement, ast.ClassDef):
            found |= {f"{statement.name}.{k}": v for k, v in _literals(statement).items()}
        elif not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                    found.pop(node.id, None)
                elif isinstance(node, ast.Name) and isinstance(
                    found.get(node.id), list | dict | set
                ):
                    del found[node.id]
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if value is None:
                    continue
                with contextlib.suppress(ValueError, TypeError):
                    found[name] = ast.literal_eval(value)
    return found


class _ClassVariables(MutableMapping[str, Any]):
    def __init__(self, kind: type) -> None:
        self._kind = kind

    def __getitem__(self, name: str) -> Any:
        return vars(self._kind)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._kind, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self._kind, name)

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self._kind))

    def __len__(self) -> int:
        return len(vars(self._kind))


def namespace_of(key: Key) -> MutableMapping[str, Any] | None:
    """Import it. None if that fails, which is an error only for code that does need the module.

    None also for a path in a module that lies elsewhere here, since it may follow from `__file__`.
    """
    _, name, scope, file = key[0].split(_SEPARATOR)
    with contextlib.suppress(Exception):
        module = importlib.import_module(name)
        found = _ClassVariables(operator.attrgetter(scope)(module)) if scope else vars(module)
        own = found.get(key[1])
        if module.__file__ == file or not (isinstance(own, str | Path) and os.path.isabs(own)):
            return found
    return None


def take_contents(own: Any, sent: Any) -> bool:
    """Make a list, dict or set the same as another. False for anything else."""
    if type(own) is not type(sent) or type(own) not in (list, dict, set):
        return False
    own.clear()
    (own.extend if type(own) is list else own.update)(sent)
    return True
