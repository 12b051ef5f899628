"""Writing Python functions line by line. Text from a graph is bound as an object, never written."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import CodeType, FrameType, FunctionType
from typing import Any

from zrt.framework.graph import Node

_INDENT = "    "
_OWNER = "__owner__"  # among a function's globals: its module's token, and its nodes by line


class Module:
    """Generated functions, and the node behind each of their lines.

    Each function has its own globals, numbered from zero. So the parts of a large graph that are
    alike have the same source, which is compiled once.
    """

    def __init__(self, builtins: dict[str, Any]) -> None:
        self._builtins = builtins
        self._token = object()
        self._functions: list[Function] = []
        self._code: dict[str, CodeType] = {}

    def begin(self, stem: str, parameters: Iterable[str]) -> Function:
        self._functions.append(Function(f"{stem}_{len(self._functions)}_", parameters))
        return self._functions[-1]

    def finish(self, function: Function) -> Callable[..., Any]:
        source = "\n".join([f"def generated({function.parameters}):", *function.lines])
        if source not in self._code:
            constants = compile(source, "<zrt plan>", "exec").co_consts
            self._code[source] = next(item for item in constants if isinstance(item, CodeType))
        # A copy, since the interpreter adapts code to the globals that it last ran with.
        code = self._code[source].replace(co_name=function.name)
        function.globals.update(self._builtins)
        function.globals[_OWNER] = self._token, function.nodes
        return FunctionType(code, function.globals)

    def node_at(self, frames: Iterable[tuple[FrameType, int | None]]) -> Node | None:
        """The node that a stack, innermost frame first, is running."""
        for frame, line in frames:
            token, nodes = frame.f_globals.get(_OWNER, (None, ()))
            if token is self._token and line and line > 1 and nodes[line - 2]:
                node: Node = nodes[line - 2]
                return node
        return None

    def listing(self) -> str:
        """The source, with each line's node in a comment. For reading only."""
        return "\n\n".join(
            f"def {function.name}({function.parameters}):\n"
            + "\n".join(
                f"{line}  # {node.name!r}" if node else line
                for line, node in zip(function.lines, function.nodes, strict=True)
            )
            for function in self._functions
        )


class Function:
    """A function that is being written. A local's name is reused once it has been released."""

    def __init__(self, name: str, parameters: Iterable[str]) -> None:
        self.name = name
        self.parameters = ", ".join(parameters)
        self.lines: list[str] = []
        self.nodes: list[Node | None] = []
        self.globals: dict[str, Any] = {}
        self.depth = 1
        self.free: list[str] = []
        self._count = 0
        self._names: dict[int, str] = {}

    def write(self, line: str, node: Node | None = None) -> None:
        self.lines.append(_INDENT * self.depth + line)
        self.nodes.append(node)

    def bind(self, value: object, stem: str = "c") -> str:
        """The name of a global that holds `value`."""
        name = self._names.get(id(value))
        if name is None:
            name = self._names[id(value)] = f"{stem}_{len(self._names)}"
            self.globals[name] = value
        return name

    def bind_function(self, generated: Callable[..., Any]) -> str:
        self.globals[generated.__name__] = generated
        return generated.__name__

    def allocate(self) -> str:
        if self.free:
            return self.free.pop()
        self._count += 1
        return f"v{self._count - 1}"


def spell(item: str | list[str]) -> str:
    """The source of a name, or of a list of names."""
    return item if isinstance(item, str) else f"[{', '.join(item)}]"
