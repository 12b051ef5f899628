"""What a checkpoint of a graph holds, and which tensors to fetch or feed for each entry.

The client reads and writes the files, so a Saver's own file ops never run. It fetches the inputs
of the save ops, and feeds the outputs of the restore ops.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from zrt.analysis.graphdef.validate import is_supported
from zrt.framework import dtypes
from zrt.framework.attrs import text_of
from zrt.framework.dtypes import DType
from zrt.framework.errors import UnimplementedError
from zrt.framework.graph import Body, Graph, Node, Output, reachable_functions
from zrt.framework.shapes import ANY_SHAPE, Shape

_HELPERS = "zrt.checkpoint"
_VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp"})
_TABLE_OPS = frozenset(
    op + version
    for op in ("MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
    for version in ("", "V2")
)
# How many inputs after the path describe the entries: their names, and then their slices.
_SAVE_OPS = {"Save": 1, "SaveSlices": 2, "SaveV2": 2}
_RESTORE_OPS = {"Restore": 1, "RestoreSlice": 2, "RestoreV2": 2}
_FILE_OPS = _SAVE_OPS | _RESTORE_OPS
_CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_MAX_CALLS = 10_000


class Source(NamedTuple):
    """An entry to save. `spec` names a slice of it, as a save op's input does."""

    key: str
    spec: str
    tensor: str


class Sink(NamedTuple):
    """An entry to restore: feed it to `tensor`, and run `targets`."""

    key: str
    spec: str
    tensor: str
    targets: tuple[str, ...]
    dtype: DType
    shape: Shape = ANY_SHAPE


class Layout(NamedTuple):
    sources: tuple[Source, ...] = ()
    sinks: tuple[Sink, ...] = ()
    helpers: tuple[Node, ...] = ()  # to add to the graph first

    @classmethod
    def joined(cls, layouts: Iterable[Layout]) -> Layout:
        columns = zip(cls(), *layouts, strict=True)
        return cls._make(tuple(item for part in column for item in part) for column in columns)


class Layouts(NamedTuple):
    """Every way to save a graph. Each mapping is by the name of a node."""

    savers: Mapping[str, Layout]  # by the node that gives a Saver its path
    variables: Mapping[str, Layout]
    tables: Mapping[str, Layout]
    built: frozenset[str]  # the variables and tables that were built with zrt, not by TensorFlow


def find_layouts(graph: Graph) -> Layouts:
    nodes = list(filter(is_supported, graph.main.nodes.values()))
    variables = [node for node in nodes if node.op in _VARIABLE_OPS]
    tables = [node for node in nodes if node.op in _TABLE_OPS]
    return Layouts(
        _Savers(graph).layouts(),
        {node.name: _variable_layout(node) for node in variables},
        {node.name: _table_layout(node) for node in tables},
        frozenset(node.name for node in variables + tables if node.origin),
    )


def _variable_layout(variable: Node) -> Layout:
    name, dtype = variable.name, variable.attrs["dtype"]
    value = _helper(variable, "value", "Placeholder", dtype=dtype, shape=ANY_SHAPE)
    if variable.op == "VarHandleOp":
        read = _helper(variable, "read", "ReadVariableOp", variable, dtype=dtype)
        write = _helper(variable, "assign", "AssignVariableOp", variable, value, dtype=dtype)
    else:
        read = _helper(variable, "read", "Identity", variable, T=dtype)
        write = _helper(
            variable, "assign", "Assign", variable, value, T=dtype, validate_shape=False
        )
    sink = Sink(name, "", f"{value.name}:0", (write.name,), dtype, _declared_shape(variable))
    return Layout((Source(name, "", f"{read.name}:0"),), (sink,), (read, value, write))


def _table_layout(table: Node) -> Layout:
    version = "V2" if table.op.endswith("V2") else ""
    types = {"keys": table.attrs["key_dtype"], "values": table.attrs["value_dtype"]}
    fed = [
        _helper(table, role, "Placeholder", dtype=types[role], shape=ANY_SHAPE) for role in types
    ]
    keys, values = types.values()
    read = _helper(table, "read", f"LookupTableExport{version}", table, Tkeys=keys, Tvalues=values)
    write = _helper(
        table, "assign", f"LookupTableImport{version}", table, *fed, Tin=keys, Tout=values
    )
    sources, sinks = [], []
    for port, (role, dtype) in enumerate(types.items()):
        key = f"{table.name}-{role}"
        sources.append(Source(key, "", f"{read.name}:{port}"))
        sinks.append(Sink(key, "", f"{fed[port].name}:0", (write.name,), dtype))
    return Layout(tuple(sources), tuple(sinks), (read, *fed, write))


def _helper(owner: Node, role: str, op: str, *inputs: Node, **attrs: Any) -> Node:
    return Node(
        f"{_HELPERS}/{role}/{owner.name}",
        op,
        tuple(Output(node.name) for node in inputs),
        attrs={**attrs, "_class": (f"loc:@{owner.name}",)},
    )


def _declared_shape(variable: Node) -> Shape:
    shape: Shape = variable.attrs.get("shape", ANY_SHAPE)
    # The oldest op cannot tell a scalar from a shape that is not known.
    return ANY_SHAPE if variable.op == "Variable" and shape == Shape(()) else shape


class _Savers:
    """A Saver is the save ops and the restore ops that take their path from one tensor."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._nodes = dict(graph.main.nodes)
        self._copies: dict[str, Node] = {}
        self._consumers: dict[Output, list[Node]] = collections.defaultdict(list)
        self._uses_files: dict[str, bool] = {}

    def layouts(self) -> dict[str, Layout]:
        self._expand_calls()
        groups: dict[str, list[Node]] = collections.defaultdict(list)
        for node in self._nodes.values():
            for source in node.inputs:
                self._consumers[source].append(node)
            if node.op in _FILE_OPS:
                groups[self._path_root(node)].append(node)
        return {
            root: self._layout(group)
            for root, group in groups.items()
            if {node.op in _SAVE_OPS for node in group} == {True, False}
            and all(self._entries(node) is not None for node in group)
        }

    def _expand_calls(self) -> None:
        """TF2 puts the file ops in functions, where nothing can be fed or fetched: copy those."""
        calls = list(filter(self._calls_file_ops, self._nodes.values()))
        returned: dict[Output, Output] = {}
        for call in calls:
            if len(calls) > _MAX_CALLS:
                raise UnimplementedError(f"A Saver may make at most {_MAX_CALLS:,} calls.")
            copies, results = _copy_body(call, self._graph.functions[call.attrs["f"].name])
            self._copies.update((node.name, node) for node in copies)
            returned.update((Output(call.name, port), each) for port, each in enumerate(results))
            calls += filter(self._calls_file_ops, copies)

        def resolve(source: Output) -> Output:
            for _ in calls:  # bounded, since a damaged graph may have a cycle
                if source not in returned:
                    break
                source = returned[source]
            return source

        # A control edge on one of these would make it run.
        unrun = {call.name for call in calls}
        unrun.update(node.name for node in self._copies.values() if node.op in _FILE_OPS)
        for name, node in self._copies.items():
            self._nodes[name] = self._copies[name] = node._replace(
                inputs=tuple(map(resolve, node.inputs)),
                controls=tuple(control for control in node.controls if control not in unrun),
            )

    def _calls_file_ops(self, node: Node) -> bool:
        if node.op not in _CALL_OPS or not is_supported(node):
            return False
        name = node.attrs["f"].name
        if name not in self._uses_files:
            bodies = reachable_functions(Body({node.name: node}), self._graph.functions).values()
            ops = {inner.op for body in bodies for inner in body.nodes.values()}
            self._uses_files[name] = not ops.isdisjoint(_FILE_OPS)
        return self._uses_files[name]

    def _path_root(self, file_op: Node) -> str:
        """Sharding builds on the path with ops that take it as their first input."""
        node, seen = file_op, set()
        while node.inputs and node.op != "PlaceholderWithDefault" and node.name not in seen:
            seen.add(node.name)
            node = self._nodes[node.inputs[0].node]
        return node.name

    def _entries(self, file_op: Node) -> list[tuple[str, str]] | None:
        """The names and slices, if they are constants."""
        if not is_supported(file_op):
            return None
        columns = []
        for source in file_op.inputs[1 : 1 + _FILE_OPS[file_op.op]]:
            node = self._nodes[source.node]
            if node.op != "Const" or not is_supported(node) or node.types != (dtypes.STRING,):
                return None
            columns.append([text_of(item) for item in node.attrs["value"].flat])
        names, specs = columns[0], columns[1] if columns[1:] else [""] * len(columns[0])
        count = len(file_op.types or file_op.inputs[1 + len(columns) :])
        return list(zip(names, specs, strict=True)) if len(names) == len(specs) == count else None

    def _layout(self, file_ops: list[Node]) -> Layout:
        sources, sinks = [], []
        stand_ins: dict[Output, Node] = {}
        for node in file_ops:
            for port, (key, spec) in enumerate(self._entries(node) or ()):
                if node.op in _SAVE_OPS:
                    sources.append(
                        Source(key, spec, str(node.inputs[1 + _SAVE_OPS[node.op] + port]))
                    )
                    continue
                fed, dtype = Output(node.name, port), node.types[port]
                targets, shape = self._uses(fed)
                if node.name in self._copies:
                    attrs = {"dtype": dtype, "shape": ANY_SHAPE}
                    stand_ins[fed] = Node(f"{node.name}/fed_{port}", "Placeholder", attrs=attrs)
                    fed = Output(stand_ins[fed].name)
                if targets:
                    sinks.append(Sink(key, spec, str(fed), targets, dtype, shape))
        roots = [source.tensor.partition(":")[0] for source in sources]
        roots += [target for sink in sinks for target in sink.targets]
        helpers = (*stand_ins.values(), *self._needed_copies(roots, stand_ins))
        return Layout(tuple(sources), tuple(sinks), helpers)

    def _uses(self, restored: Output) -> tuple[tuple[str, ...], Shape]:
        """The last ops that a restored value reaches, and the shape of its variable."""
        ends, shape, seen = [], ANY_SHAPE, set()
        pending = [(node, True) for node in self._consumers[restored]]
        for node, is_unchanged in pending:
            if node.name in seen:
                continue
            seen.add(node.name)
            if node.op in ("Assign", "AssignVariableOp") and is_unchanged:
                shape = _declared_shape(self._nodes[node.inputs[0].node])
            outputs = (Output(node.name, port) for port in range(len(node.types)))
            after = [consumer for output in outputs for consumer in self._consumers[output]]
            pending += [(consumer, is_unchanged and node.op == "Identity") for consumer in after]
            if not after:
                ends.append(node.name)
        return tuple(ends), shape

    def _needed_copies(self, names: list[str], stand_ins: Mapping[Output, Node]) -> Iterator[Node]:
        seen = set()
        for name in names:
            if name in self._copies and name not in seen:
                seen.add(name)
                node = self._copies[name]
                inputs = (Output(stand_ins[s].name) if s in stand_ins else s for s in node.inputs)
                node = node._replace(inputs=tuple(inputs))
                names += node.predecessors()
                yield node


def _copy_body(call: Node, body: Body) -> tuple[list[Node], list[Output]]:
    """The function's nodes, as top-level ones that read the call's inputs, and its results."""
    stem = call.name if call.name.startswith(_HELPERS) else f"{_HELPERS}/call/{call.name}"
    passed = dict(zip(body.args, call.inputs, strict=False))

    def outer(source: Output) -> Output:
        return passed.get(source.node) or Output(f"{stem}/{source.node}", source.port)

    copies = [
        node._replace(
            name=f"{stem}/{node.name}",
            inputs=tuple(map(outer, node.inputs)),
            controls=tuple(f"{stem}/{name}" for name in node.controls if name not in passed),
            attrs={key: value for key, value in node.attrs.items() if key != "_class"},
            device="",
        )
        for node in body.nodes.values()
        if node.name not in passed
    ]
    return copies, list(map(outer, body.results))
