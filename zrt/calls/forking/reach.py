"""What the program's own code can reach."""

from __future__ import annotations

import gc
import inspect
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

from zrt.values.program import functions

_NOT_ENTERED = "zrt.", "logging"  # a logger leads to every library's handlers
_HAS_REFERENCES = 1 << 14  # Py_TPFLAGS_HAVE_GC


def instances_of(kind: type | tuple[type, ...], *, with_script: bool) -> list[Any]:
    """Those that the variables of the user's modules lead to."""
    namespaces = _namespaces()
    script = namespaces.get("__main__")
    own = {name: space for name, space in namespaces.items() if _is_users(name, space)}
    level: list[Any] = [
        [value for name, value in list(space.items()) if not name.startswith("__")]
        for space in own.values()
        if with_script or space is not script
    ]
    seen, found = set(map(id, namespaces.values())), []
    while level:
        referents = gc.get_referents(*level)
        kinds = set(map(type, referents))
        # Strings and numbers are most of a large program, and lead nowhere.
        wanted = {k for k in kinds if issubclass(k, kind) or k.__flags__ & _HAS_REFERENCES}
        wanted = {k for k in wanted if not str(k.__module__).startswith(_NOT_ENTERED)}
        level = []
        for item in itertools.compress(referents, map(wanted.__contains__, map(type, referents))):
            if id(item) not in seen:
                seen.add(id(item))
                if issubclass(type(item), kind):
                    found.append(item)
                elif not issubclass(type(item), type) or item.__module__ in own:
                    level.append(item)
    return found


def unused(groups: dict[int, list[Any]], ignored: list[Any]) -> set[int]:
    """The groups of objects that only running code holds, so that no task can come by them.

    That is as a local variable, in a `with` block, or as a global that no function names.
    """
    if not groups:
        return set()
    members = tuple(itertools.chain(*groups.values()))
    script = functions.script_globals()
    own = set(map(id, [members, script, *members, *groups.values(), *ignored]))
    holders = [
        holder
        for holder in gc.get_referrers(*members)
        if id(holder) not in own and type(holder) is not types.FrameType
        if not (type(holder) is types.BuiltinMethodType and holder.__name__ == "__exit__")
    ]
    used = set(map(id, gc.get_referents(*holders)))
    names = set(_names_in_script())
    used.update(id(value) for name, value in list(script.items()) if name in names)
    return {key for key, group in groups.items() if used.isdisjoint(map(id, group))}


def _names_in_script() -> Iterator[str]:
    script, frame = functions.script_globals(), inspect.currentframe()
    top = None
    while frame is not None:
        top, frame = frame, frame.f_back
        if top.f_globals is script and top.f_code.co_name == "<module>":
            break
    if top is None or top.f_globals is not script or "__file__" not in script:
        yield from script  # a notebook, whose functions are not all written yet
        return
    pending = list(top.f_code.co_consts)
    while pending:
        if isinstance(code := pending.pop(), types.CodeType):
            yield from code.co_names
            pending += code.co_consts


def _namespaces() -> dict[str, dict[str, Any]]:
    modules = list(sys.modules.items())
    return {n: m.__dict__ for n, m in modules if issubclass(type(m), types.ModuleType)}


def _is_users(name: str, namespace: dict[str, Any]) -> bool:
    file = namespace.get("__file__")
    return name == "__main__" or (isinstance(file, str) and not functions.is_library_file(file))
