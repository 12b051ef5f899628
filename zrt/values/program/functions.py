"""Functions that cannot be imported by name: what they use, and making them again.

cloudpickle gives each pickle its own copy of a function's globals and cells. Here a function keeps
its cells, and finds its globals in a namespace that it shares with its neighbours.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib
import itertools
import linecache
import marshal
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

_SITES = *site.getsitepackages(), site.getusersitepackages()
_INSTALLED_FOLDERS = tuple(f"{name}/" for name in _SITES)
_LIBRARY_FOLDERS = (
    *_INSTALLED_FOLDERS,
    *(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib")),
    f"{Path(__file__).parents[2]}/",
    "<frozen ",
)
_ATTRIBUTES = "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"
_HEAP_TYPE = 1 << 9
_TYPE_FLAGS = _HEAP_TYPE | 1 << 8  # the other is of one that cannot be changed
_LOADS_GLOBAL = "LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"


class Uses(NamedTuple):
    """The names in a function's code, inner functions included."""

    globals: tuple[str, ...]
    attributes: frozenset[str]
    rebound: frozenset[str]  # the globals and free variables that it assigns to
    imports: tuple[str, ...]  # with their leading dots
    passed: frozenset[str]  # those that it uses in other ways than to take an attribute


def uses_of(code: CodeType) -> Uses:
    return _analyze(code, id(code))[0]


@functools.lru_cache(maxsize=4096)
def _analyze(code: CodeType, _: int) -> tuple[Uses, tuple[bytes, tuple[str, ...]]]:
    """Keyed by id too, since code objects from different files can be equal."""
    names: dict[str, None] = {}
    attributes: set[str] = set()
    rebound, imports, passed = set(), [], set[str]()
    for inner in _nested(code):
        attributes.update(inner.co_names)
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for index, (step, following) in enumerate(itertools.pairwise(steps)):
            is_global = step.opname in _LOADS_GLOBAL or step.opname.endswith("E_GLOBAL")
            if is_global:
                names[step.argval] = None
            is_outer = is_global or ("DEREF" in step.opname and step.argval in code.co_freevars)
            if is_outer and step.opname.startswith(("STORE", "DELETE")):
                rebound.add(step.argval)
            if step.opname == "IMPORT_NAME":
                imports.append("." * steps[index - 2].argval + step.argval)
            is_for_attribute = following.opname.endswith(("_ATTR", "_METHOD"))
            is_variable = "LOAD_" in step.opname and step.opname != "LOAD_CONST"
            if is_variable and (not is_for_attribute or following.argval == "__dict__"):
                passed.update(step.argval if type(step.argval) is tuple else [step.argval])
    file = code.co_filename
    # A list would count as state that all closures of this code share.
    source = () if os.path.exists(file) else tuple(linecache.getlines(file))
    uses = Uses(
        tuple(names), frozenset(attributes), frozenset(rebound), tuple(imports), frozenset(passed)
    )
    return uses, (marshal.dumps(code), source)


def assigns_globals(code: CodeType) -> bool:
    """Quicker than `uses_of`, for all the functions of a module."""
    return any(dis.opmap["STORE_GLOBAL"] in inner.co_code[::2] for inner in _nested(code))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def is_library_file(file: str | None) -> bool:
    return file is None or file.startswith(_LIBRARY_FOLDERS) or "/site-packages/" in file


def is_installed_file(file: str) -> bool:
    """A library's, but not Python's or zrt's."""
    is_installed = file.startswith(_INSTALLED_FOLDERS) or "/site-packages/" in file
    return is_installed and not file.startswith(_LIBRARY_FOLDERS[-2])


def is_library_code(code: CodeType) -> bool:
    """The methods that `dataclasses` writes count too."""
    return is_library_file(code.co_filename) or code.co_qualname.startswith("__create_fn__")


def goes_by_value(module: str) -> bool:
    packages = cloudpickle.list_registry_pickle_by_value()
    return bool(packages) and any(f"{module}.".startswith(f"{name}.") for name in packages)


def is_importable(value: Any) -> bool:
    """Whether another process finds this function or class by its name."""
    name = getattr(value, "__module__", None)
    if not isinstance(name, str) or name == "__main__" or goes_by_value(name):
        return False
    return is_named_in(sys.modules.get(name), value) and not is_scripts_function(value)


def is_scripts_function(value: Any) -> bool:
    """Even if `functools.wraps` gave it the name of a module's function, which it has replaced."""
    return type(value) is FunctionType and value.__globals__ is script_globals()


def is_generic(value: Any) -> bool:
    """Whether `singledispatch` made it, and no further decorator."""
    return type(value) is FunctionType and value.__code__.co_qualname.startswith("singledispatch.")


def registry_of(code: Any) -> Mapping[type, Any]:
    return vars(code).get("registry", {}) if is_generic(code) else {}


def is_registered_by_import(item: Any, generic: Any) -> bool:
    """Such a function, often called `_`, has no name to go by."""
    return getattr(item, "__module__", None) == generic.__module__ and not is_importable(item)


def is_named_in(module: object, value: Any) -> bool:
    found = module
    for attribute in getattr(value, "__qualname__", "?").split("."):
        found = getattr(found, attribute, None)
    return found is value


def is_users(code: Any) -> bool:
    """Whether a class or function is from the script, a module of the user's, or no module."""
    name = getattr(code, "__module__", None)
    if name == "__main__" or (module := sys.modules.get(str(name))) is None:
        return not is_static(code)
    return not is_library_file(getattr(module, "__dict__", {}).get("__file__"))


def is_static(code: Any) -> bool:
    """A class that is written in C, and need not be where its name says."""
    return issubclass(type(code), type) and (code.__flags__ & _TYPE_FLAGS) != _HEAP_TYPE


def is_librarys(code: Any) -> bool:
    """Whether it is a library's own class or function, which every process has."""
    return is_static(code) or (not is_users(code) and is_importable(code))


def wrapped_by(value: Any) -> list[Any]:
    """The functions behind a property, a method, or a decorator's object."""
    kind = type(value)
    if issubclass(kind, property):
        return [value.fget, value.fset, value.fdel]
    if issubclass(kind, classmethod | staticmethod):
        return [value.__func__]
    if issubclass(kind, functools.cached_property | functools.partial):
        return [value.func]
    if issubclass(kind, functools.singledispatchmethod):
        return [value.dispatcher]
    with contextlib.suppress(AttributeError, KeyError, TypeError):
        return [object.__getattribute__(value, "__dict__")["__wrapped__"]] * callable(value)
    return []


def code_beside(code: Any, goes_by_name: bool) -> list[Any]:
    """The classes and functions that it leads to, apart from those among its contents."""
    found, inner = list[Any](), wrapped_by(code)
    if isinstance(code, type):
        fields = vars(code).get("__dataclass_fields__", {}).values()
        found = [type(code), *code.__bases__]
        found += [f.default_factory for f in fields if type(f.default_factory) is FunctionType]
        inner = list(vars(code).values())
    elif type(code) is FunctionType:
        inner += [*closure_of(code), *(code.__defaults__ or ())]
        inner += [f for f in registry_of(code).values() if is_registered_by_import(f, code)]
    for item in inner if goes_by_name else ():
        if issubclass(type(item), FunctionType | type) or hasattr(type(item), "cache_clear"):
            found.append(item)
        else:
            inner += wrapped_by(item)
    return found


def script_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def is_in_script(value: Any) -> bool:
    """Whether the standard pickle would find it as `__main__.name`."""
    return script_globals().get(getattr(value, "__qualname__", "")) is value


def reduce_code(code: CodeType) -> Any:
    """cloudpickle drops the file name, which a traceback needs."""
    return load_code, _analyze(code, id(code))[1]


def load_code(data: bytes, source: tuple[str, ...]) -> CodeType:
    """`source` is for tracebacks, where it is in no file, as in a notebook."""
    code: CodeType = marshal.loads(data)
    if source:
        linecache.cache[code.co_filename] = (0, None, list(source), code.co_filename)
    return code


def reduce_cell(cell: CellType) -> Any:
    try:
        return make_cell, (), (cell.cell_contents,), None, None, fill_cell
    except ValueError:
        return make_cell, ()


def make_cell() -> CellType:
    return CellType()


def fill_cell(cell: CellType, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state


def reduce_function(function: FunctionType, namespace: object, *more: Any) -> Any:
    """`namespace` is a module's name, or pickles to a dict. `more` is a last call to make on it."""
    attributes = {name: getattr(function, name) for name in _ATTRIBUTES}
    if parameters := getattr(function, "__type_params__", None):
        attributes["__type_params__"] = parameters
    attributes["__annotations__"] = annotations_of(function)
    state = attributes, dict(vars(function)), _submodules_of(function), more
    arguments = function.__code__, namespace, function.__name__, function.__closure__
    return make_function, arguments, state, None, None, fill_function


def annotations_of(code: Any) -> dict[str, Any]:
    """Since Python 3.14 they are evaluated only now, and may name what does not exist."""
    if sys.version_info < (3, 14):
        return dict(code.__annotations__)
    library = importlib.import_module("annotationlib")
    try:
        return dict(library.get_annotations(code, format=library.Format.FORWARDREF))
    except Exception:
        return dict(library.get_annotations(code, format=library.Format.STRING))


def make_function(
    code: CodeType, namespace: Any, name: str, cells: tuple[CellType, ...] | None
) -> FunctionType:
    if isinstance(namespace, str):
        namespace = vars(importlib.import_module(namespace))
    return FunctionType(code, namespace, name, None, cells)


def fill_function(function: FunctionType, state: tuple[Any, Any, list[str], Any]) -> None:
    attributes, extra, submodules, more = state
    for name, value in attributes.items():
        setattr(function, name, value)
    vars(function).update(extra)
    for name in submodules:
        importlib.import_module(name)
    if more:
        more[0](function, *more[1:])


def _submodules_of(function: FunctionType) -> list[str]:
    """After `import a.b`, the function's global is `a`, and importing that does not bring `b`."""
    uses = uses_of(function.__code__)
    values = [*map(function.__globals__.get, uses.globals), *closure_of(function)]
    packages = [value.__name__ for value in values if isinstance(value, ModuleType)]
    found = []
    for package in packages:
        for name in (f"{package}.{attribute}" for attribute in uses.attributes):
            if name in sys.modules and name not in found:
                found.append(name)
                packages.append(name)
    return sorted(found)


def closure_of(function: FunctionType) -> list[Any]:
    return [value for cell in function.__closure__ or () for value in contents_of(cell)]


def contents_of(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []
