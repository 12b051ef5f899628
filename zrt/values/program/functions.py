"""Functions that cannot be imported by name: what they use, and making them again.

cloudpickle gives each pickle its own copy of a function's globals and cells. Here a function keeps
its cells, and finds its globals in a namespace that it shares with its neighbours.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib
import linecache
import marshal
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

_LIBRARY_FOLDERS = (
    *(f"{folder}/" for folder in (*site.getsitepackages(), site.getusersitepackages())),
    *(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib")),
    f"{Path(__file__).parents[2]}/",
    "<frozen ",
)
_ATTRIBUTES = "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"


class Uses(NamedTuple):
    """The names in a function's code, inner functions included."""

    globals: tuple[str, ...]
    attributes: frozenset[str]
    rebound: frozenset[str]  # the globals and free variables that it assigns to
    imports: tuple[str, ...]  # with their leading dots


def uses_of(code: CodeType) -> Uses:
    return _analyze(code, id(code))[0]


@functools.lru_cache(maxsize=4096)
def _analyze(code: CodeType, _: int) -> tuple[Uses, tuple[bytes, tuple[str, ...]]]:
    """Keyed by id too, since code objects from different files can be equal."""
    names: dict[str, None] = {}
    attributes: set[str] = set()
    rebound, imports = set(), []
    for inner in _nested(code):
        attributes.update(inner.co_names)
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            is_global = "GLOBAL" in step.opname or step.opname == "LOAD_NAME"
            if is_global and isinstance(step.argval, str):
                names[step.argval] = None
            is_outer = is_global or ("DEREF" in step.opname and step.argval in code.co_freevars)
            if is_outer and step.opname.startswith(("STORE", "DELETE")):
                rebound.add(step.argval)
            if step.opname == "IMPORT_NAME":
                imports.append("." * steps[index - 2].argval + step.argval)
    file = code.co_filename
    # A list would count as state that all closures of this code share.
    source = () if os.path.exists(file) else tuple(linecache.getlines(file))
    uses = Uses(tuple(names), frozenset(attributes), frozenset(rebound), tuple(imports))
    return uses, (marshal.dumps(code), source)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def is_library_file(file: str | None) -> bool:
    return file is None or file.startswith(_LIBRARY_FOLDERS) or "/site-packages/" in file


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
    found: Any = sys.modules.get(name)
    for attribute in value.__qualname__.split("."):
        found = getattr(found, attribute, None)
    return found is value


def script_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def is_in_script(value: Any) -> bool:
    """Whether the standard pickle would find it as `__main__.name`."""
    return script_globals().get(value.__qualname__) is value


def globals_of(function: FunctionType) -> tuple[str, ...]:
    """The globals that it may use. One that looks names up gets all functions and constants."""
    names = uses_of(function.__code__).globals
    if "globals" not in names and "eval" not in names:
        return names
    kinds = FunctionType, type, ModuleType, int, float, str
    everything = list(function.__globals__.items())
    return *names, *(k for k, v in everything if isinstance(v, kinds) and not k.startswith("_"))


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


def reduce_function(function: FunctionType, namespace: object) -> Any:
    """`namespace` is a module's name, or pickles to a dict."""
    attributes = {name: getattr(function, name) for name in _ATTRIBUTES}
    with contextlib.suppress(NameError):  # since Python 3.14, they are evaluated only now
        attributes["__annotations__"] = function.__annotations__
    state = attributes, dict(vars(function)), _submodules_of(function)
    arguments = function.__code__, namespace, function.__name__, function.__closure__
    return make_function, arguments, state, None, None, fill_function


def make_function(
    code: CodeType, namespace: Any, name: str, cells: tuple[CellType, ...] | None
) -> FunctionType:
    if isinstance(namespace, str):
        namespace = vars(importlib.import_module(namespace))
    return FunctionType(code, namespace, name, None, cells)


def fill_function(function: FunctionType, state: tuple[Any, Any, list[str]]) -> None:
    attributes, extra, submodules = state
    for name, value in attributes.items():
        setattr(function, name, value)
    vars(function).update(extra)
    for name in submodules:
        importlib.import_module(name)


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
