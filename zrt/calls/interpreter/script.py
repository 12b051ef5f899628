"""The owner's script in a process: its `__main__` module, and whether it may be run again."""

from __future__ import annotations

import functools
import gc
import importlib.machinery
import os
import sys
import traceback
import types
from pathlib import Path

from zrt.calls import after_import, internals, surroundings
from zrt.calls.protocol import Setup
from zrt.values.program import parts

_IMPORTED_NAME = "__mp_main__"


def make_empty(setup: Setup) -> None:
    """In a new Python, which gets the script's globals as calls need them."""
    script = sys.modules["__main__"] = sys.modules[_IMPORTED_NAME] = types.ModuleType("__main__")
    # With these, a child that `multiprocessing` spawns finds the script as it would at home.
    if setup.script_file is not None:
        script.__file__ = os.fsdecode(setup.script_file)
    if setup.script_module is not None:
        script.__spec__ = importlib.machinery.ModuleSpec(setup.script_module, None)
        script.__package__ = setup.script_module.rpartition(".")[0]


def run_top_level(setup: Setup) -> str | None:
    """As a spawned child does, if the script has a main guard. Returns what went wrong."""
    if not _is_guarded(setup.script_file, setup.script_line):
        return None
    script = sys.modules["__main__"]
    path, script.__name__ = str(script.__file__), _IMPORTED_NAME
    try:
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(script))
    except BaseException:
        return f"A process imported the script, as mp_context asks:\n{traceback.format_exc()}"
    finally:
        script.__name__ = "__main__"
    for value in gc.get_objects():  # its functions and classes stand for the client's
        is_definition = issubclass(type(value), type | types.FunctionType)
        if is_definition and getattr(value, "__module__", None) == _IMPORTED_NAME:
            value.__module__ = "__main__"
    for name, kind in surroundings.script_classes().items():
        if name in setup.script_classes:
            parts.identify(kind, setup.script_classes[name])
    return None


def keep_from_children(setup: Setup) -> None:
    """A child that a task spawns imports the script only if that would not run the program."""
    is_guarded = functools.partial(_is_guarded, setup.script_file, setup.script_line)
    after_import.call(
        "multiprocessing.spawn",
        lambda spawn: internals.keep_script_from_children(spawn, is_guarded),
    )


@functools.cache
def _is_guarded(file: bytes | None, line: int) -> bool:
    """Whether the line, or with none any line, is under `if __name__ == "__main__"`."""
    import ast

    try:
        tree = ast.parse(Path(os.fsdecode(file or b"")).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return False
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and _is_guard(ast.unparse(node.test)):
            last = node.body[-1].end_lineno or 0
            if not line or node.body[0].lineno <= line <= last:
                return True
    return False


def _is_guard(test: str) -> bool:
    guards = "__name__ == '__main__'", "'__main__' == __name__"
    return " or " not in test and any(part in guards for part in test.split(" and "))
