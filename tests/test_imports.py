"""zrt has no import circle, and none of its packages uses the private names of another."""

import ast
import graphlib
import os
from pathlib import Path
from typing import NamedTuple

import pytest

import zrt


class Module(NamedTuple):
    defined: set  # the attributes of its classes
    used: list  # (line, owner, name) for the private attributes of anything but `self`
    imports: list  # (line, module, name)


NAMED_TUPLE_API = {"_asdict", "_fields", "_make", "_replace"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE_API


def package_of(module):
    return module.split(".")[:2]


def parse(source):
    module = Module(set(), [], [])
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ClassDef):
            for member in node.body:
                targets = getattr(member, "targets", [getattr(member, "target", member)])
                module.defined.update(getattr(t, "name", getattr(t, "id", "")) for t in targets)
        elif isinstance(node, ast.ImportFrom):
            module.imports.extend((node.lineno, node.module or "", a.name) for a in node.names)
        elif isinstance(node, ast.Import):
            module.imports.extend((node.lineno, alias.name, "") for alias in node.names)
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            if ast.unparse(node.value) not in ("self", "cls", "super()"):
                module.used.append((node.lineno, ast.unparse(node.value), node.attr))
            elif isinstance(node.ctx, ast.Store):
                module.defined.add(node.attr)
    return module


def foreign_uses(modules):
    """Types are not known here, so an attribute is traced by its name.

    It is foreign if only other packages define it, or if a module imported from one of them does.
    """
    found = []
    for name, module in modules.items():
        others = {other for other in modules if package_of(other) != package_of(name)}
        imported, sources = set(), {source for _, source, _ in module.imports}
        for line, source, item in module.imports:
            imported |= {source, f"{source}.{item}"} & others
            if source in others and is_private(item):
                found.append(f"{name}:{line} {item}")
        module_names = {other.rpartition(".")[2] for other in imported - sources}
        for line, owner, attribute in module.used:
            owners = {other for other in modules if attribute in modules[other].defined}
            if owner in module_names or owners & imported or (owners and owners <= others):
                found.append(f"{name}:{line} {attribute}")
    return found


def circle_in(modules):
    """The modules of one circle, or None. Imports for typing and inside functions count."""
    imported = {
        name: {
            f"{source}.{item}" if f"{source}.{item}" in modules else source
            for _, source, item in module.imports
        }
        for name, module in modules.items()
    }
    try:
        graphlib.TopologicalSorter(imported).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


@pytest.fixture(scope="module")
def modules():
    root, found = Path(zrt.__file__).parent, {}
    for folder, _, files in os.walk(root, followlinks=True):
        for path in (Path(folder, file) for file in files if file.endswith(".py")):
            name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            found[name.removesuffix(".__init__")] = parse(path.read_text())
    assert {"zrt.graph.graph", "zrt.kernels.registry"} <= found.keys()
    return found


def test_there_is_no_import_circle(modules):
    assert circle_in(modules) is None


@pytest.mark.slow
def test_no_package_uses_the_private_names_of_another(modules):
    # The private names in that module are other software's.
    assert foreign_uses({n: m for n, m in modules.items() if n != "zrt.calls.internals"}) == []


def test_the_check_finds_a_circle_through_typing_and_functions():
    first = parse("if TYPE_CHECKING:\n    from zrt import b")
    second = parse("def late():\n    import zrt.a")
    assert set(circle_in({"zrt.a": first, "zrt.b": second})) == {"zrt.a", "zrt.b"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("graph._version", ["zrt.client.b:1 _version"]),
        ("from zrt.graph.a import _helper", ["zrt.client.b:1 _helper"]),
        ("from zrt.graph import a\nself._version = graph._version", ["zrt.client.b:2 _version"]),
        ("graph._export()", ["zrt.client.b:1 _export"]),
        ("from zrt.graph import a\na._helper()", ["zrt.client.b:2 _helper"]),
        ("self._version = other._version", []),
        ("node._replace()", []),
    ],
)
def test_the_check_finds_foreign_uses_only(source, expected):
    owner = "class Graph:\n    def _export(self): self._version = 1"
    assert foreign_uses({"zrt.graph.a": parse(owner), "zrt.client.b": parse(source)}) == expected
