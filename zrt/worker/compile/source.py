"""Writing Python functions line by line. Text from a graph is bound as an object, never written."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from types import FrameType
from typing import Any

from zrt.framework.graph import Node

_INDENT = "    "


class Module:
    """Generated functions, the objects that they name, and the node behind each of their lines."""

    def __init__(self, builtins: dict[str, Any]) -> None:
        self.namespace = dict(builtins)
        self._names: dict[int, str] = {}
        self._functions: dict[str, Function] = {}

    def bind(self, value: object, stem: str = "c") -> str:
        name = self._names.get(id(value))
        if name is None:
            name = self._names[id(value)] = f"{stem}_{len(self._names)}"
            self.namespace[name] = value
        return name

    def begin(self, stem: str, parameters: Iterable[str]) -> Function:
        name = f"{stem}_{len(self._functions)}_"
        function = self._functions[name] = Function(name, parameters)
        return function

    def finish(self, function: Function) -> Callable[..., Any]:
        exec(compile("\n".join(function.lines), "<zrt plan>", "exec"), self.namespace)
        compiled: Callable[..., Any] = self.namespace[function.name]
        return compiled

    def node_at(self, frames: Iterable[tuple[FrameType, int | None]]) -> Node | None:
        """The node that a stack, innermost frame first, is running."""
        for frame, line in frames:
            is_ours = frame.f_globals is self.namespace
            if is_ours and line and (node := self._functions[frame.f_code.co_name].nodes[line - 1]):
                return node
        return None

    def listing(self) -> str:
        """The source, with each line's node in a comment. For reading only."""
        return "\n\n".join(
            "\n".join(
                f"{line}  # {node.name!r}" if node else line
                for line, node in zip(function.lines, function.nodes, strict=True)
            )
            for function in self._functions.values()
        )

    def close(self) -> None:
        """Free the constants now: functions and their globals form a cycle."""
        self.namespace.clear()


class Function:
    """One function in the making. A local's name is reused once its value is no longer needed."""

    def __init__(self, name: str, parameters: Iterable[str]) -> None:
        self.name = name
        self.lines = [f"def {name}({', '.join(parameters)}):"]
        self.nodes: list[Node | None] = [None]
        self.depth = 1
        self.locals: dict[Hashable, str] = {}
        self._free: list[str] = []
        self._count = 0

    def write(self, line: str, node: Node | None = None, *, deeper: int = 0) -> None:
        self.lines.append(_INDENT * (self.depth + deeper) + line)
        self.nodes.append(node)

    def allocate(self, key: Hashable) -> str:
        if not self._free:
            self._free.append(f"v{self._count}")
            self._count += 1
        name = self.locals[key] = self._free.pop()
        return name

    def release(self, key: Hashable) -> str:
        self._free.append(self.locals.pop(key))
        return self._free[-1]
