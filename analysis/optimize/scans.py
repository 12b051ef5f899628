"""Finding the loops that only walk along sequences, which can run whole in a native region.

Such a loop reads lists made from tensors, writes lists that are then stacked, and counts its turns
without looking at data. A recurrent layer is one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from zrt.analysis.facts.bodies import identity, pruned
from zrt.analysis.facts.weights import Weight
from zrt.analysis.optimize.native_forms import NativeForms, weight_count
from zrt.framework import dtypes
from zrt.framework.devices import gpu_of, task_of
from zrt.framework.graph import Body, Namer, Node, Output, argument, by_name, topological_order
from zrt.kernels.math.elementwise import ELEMENTWISE
from zrt.kernels.native.rules import ANY_TYPE
from zrt.kernels.native.scan import SCAN_OP, Scan, Stack

_READ, _WRITE = "TensorListGetItem", "TensorListSetItem"
_FROM_TENSOR, _RESERVE = "TensorListFromTensor", "TensorListReserve"
_LOOP_OPS = frozenset({"_Arg", "Identity", "NoOp", "ReadVariableOp", _READ, _WRITE})

_Weights = Mapping[str | None, Mapping[str, Weight]]


class _NoScanError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NoScanError


def make_scans(
    body: Body,
    name: str | None,
    loops: Iterable[Node],
    functions: Mapping[str, Body],
    weights: _Weights,
) -> tuple[Body, dict[str, Weight]]:
    """`body`, with those of `loops` that are scans replaced; and its weights afterwards."""
    maker = _ScanMaker(body, dict(weights[name]))
    for loop in loops:
        try:
            maker.convert(body.nodes[loop.name], functions, weights)
        except _NoScanError:
            continue
    return maker.result(), maker.weights


class _ScanMaker:
    def __init__(self, body: Body, weights: dict[str, Weight]) -> None:
        self.weights = weights
        self._body = body
        self._forms = NativeForms(body, weights)
        self._nodes = dict(body.nodes)
        self._namer = Namer(body.nodes)
        self._moved: dict[Output, Output] = {}
        self._makers: set[str] = set()
        self._users: defaultdict[Output, list[Node | None]] = defaultdict(list)
        for node in body.nodes.values():
            for source in node.inputs:
                self._users[source].append(node)
        for result in body.results:
            self._users[result].append(None)

    def result(self) -> Body:
        def moved(sources: Iterable[Output]) -> tuple[Output, ...]:
            return tuple(self._moved.get(source, source) for source in sources)

        nodes = by_name(node._replace(inputs=moved(node.inputs)) for node in self._nodes.values())
        body = replace(self._body, nodes=nodes, results=moved(self._body.results))
        kept = pruned(replace(body, targets=(*body.targets, *nodes.keys() - self._makers))).nodes
        return replace(body, nodes={name: node for name, node in nodes.items() if name in kept})

    def convert(self, loop: Node, functions: Mapping[str, Body], weights: _Weights) -> None:
        names = loop.attrs["cond"].name, loop.attrs["body"].name
        cond, body = (_plain(functions[name], weights[name], loop) for name in names)
        ports = [port for port in range(len(loop.inputs)) if self._is_used(loop, port, cond, body)]
        cond, body = _with_ports(cond, ports, cond.results), _with_ports(body, ports)
        inputs: list[Output] = []
        makers, stacks, reads, tensor_ports = {}, [], [], []
        for port, old in enumerate(ports):
            source, users = loop.inputs[old], self._users[Output(loop.name, old)]
            dtype = self._body.type_of(source)
            if dtype == dtypes.VARIANT:
                makers[port] = self._maker(source, loop)
                stacks += [self._stack(port, user) for user in users]
                inputs += makers[port].inputs
                continue
            if dtype == dtypes.RESOURCE:  # it is read once, before the loop
                _require(not users)
                reads.append(self._read(loop, source, body.nodes[body.args[port]]))
                source = Output(reads[-1].name)
            inputs.append(source)
            tensor_ports.append(old)
        count = weight_count(functions[names[1]].nodes.values(), weights[names[1]])
        scan = _taken_apart(cond, body, makers, stacks, count)
        _require(all(self._forms.is_known(loop.inputs[ports[p]].node, loop) for p in scan.counters))

        self._nodes |= by_name(reads)
        self.weights |= {read.name: Weight(0, task_of(loop.device)) for read in reads}
        self._makers.update(maker.name for maker in makers.values())
        types = [body.type_of(Output(a)) for p, a in enumerate(body.args) if p not in makers]
        name = self._namer.fresh(f"{loop.name}/scan")
        for _, node, _ in stacks:
            held = identity(node.name, Output(name, len(types)), node.types[0], node.device)
            self._nodes[node.name] = held._replace(controls=node.controls)
            types.append(node.types[0])
        self._moved |= {Output(loop.name, p): Output(name, i) for i, p in enumerate(tensor_ports)}
        given = tuple(
            (self._body.nodes.get(s.node) or self._nodes[s.node]).types[s.port] for s in inputs
        )
        attrs = {"Tin": given, "Tout": tuple(types), "scan": scan}
        self._nodes[name] = Node(
            name, SCAN_OP, (*inputs,), loop.controls, attrs, (*types,), loop.device
        )
        self._nodes[loop.name] = Node(loop.name, "NoOp", (), (name,), device=loop.device)

    def _is_used(self, loop: Node, port: int, cond: Body, body: Body) -> bool:
        if self._users[Output(loop.name, port)] or body.results[port] != Output(body.args[port]):
            return True
        return body.results.count(body.results[port]) > 1 or any(
            Output(function.args[port]) in sources
            for function in (cond, body)
            for sources in (cond.results, *(node.inputs for node in function.nodes.values()))
        )

    def _maker(self, source: Output, loop: Node) -> Node:
        node = self._body.nodes[source.node]
        _require(node.op in (_FROM_TENSOR, _RESERVE) and not node.controls)
        sizes = node.inputs[1:] if node.op == _FROM_TENSOR else node.inputs
        _require(all(self._forms.is_known(size.node, loop) for size in sizes))
        return node

    def _stack(self, port: int, node: Node | None) -> Stack:
        if node is None or node.op != "TensorListStack":
            raise _NoScanError
        shape = self._body.nodes[node.inputs[1].node]
        _require(shape.op == "Const" and not shape.controls)
        return Stack(port, node, shape.attrs["value"])

    def _read(self, loop: Node, handle: Output, arg: Node) -> Node:
        name, dtype = self._namer.fresh(f"{loop.name}/read"), arg.types[0]
        attrs = {"dtype": dtype}
        return Node(name, "ReadVariableOp", (handle,), loop.controls, attrs, (dtype,), loop.device)


def _plain(function: Body, weights: Mapping[str, Weight], loop: Node) -> Body:
    """Without identities and control edges, and taking each variable's value for its handle."""
    nodes = by_name(node._replace(controls=()) for node in function.nodes.values())
    forms = NativeForms(replace(function, nodes=nodes), weights)
    kept: dict[str, Node] = {}
    same: dict[Output, Output] = {}
    for node in forms.order:
        inputs = tuple(same.get(source, source) for source in node.inputs)
        _require(node.op in _LOOP_OPS or node.name in forms.members or node.name in forms.copied)
        if node.op == "ReadVariableOp":
            _require(node.name in weights and inputs[0].node in function.args)
            kept[inputs[0].node] = argument(inputs[0].node, node.types[0])
        if node.op in ("Identity", "ReadVariableOp"):
            same[Output(node.name)] = inputs[0]
        elif node.op != "NoOp":
            kept[node.name] = node._replace(inputs=inputs)
        _require(node.op in ("_Arg", "Const") or task_of(node.device) == task_of(loop.device))
        _require(node.op in _LOOP_OPS or node.name in forms.copied or _same_engine(node, loop))
    return Body(kept, function.args, tuple(same.get(r, r) for r in function.results))


def _same_engine(first: Node, second: Node) -> bool:
    return gpu_of(first.device) == gpu_of(second.device)


def _with_ports(body: Body, ports: Sequence[int], results: Sequence[Output] | None = None) -> Body:
    args = tuple(body.args[port] for port in ports)
    nodes = {name: n for name, n in body.nodes.items() if n.op != "_Arg" or name in args}
    return Body(nodes, args, tuple(results or (body.results[port] for port in ports)))


def _part(nodes: Mapping[str, Node], args: Iterable[str], results: Iterable[Output]) -> Body:
    part = pruned(Body(nodes, tuple(args), tuple(results)))
    _require(all(node.op != "_Arg" or name in part.args for name, node in part.nodes.items()))
    _require(not any(node.op in (_READ, _WRITE) for node in part.nodes.values()))
    return part


def _ports_behind(body: Body, results: Iterable[Output]) -> set[int]:
    needed = by_name(topological_order(body.nodes, [result.node for result in results]))
    return {port for port, arg in enumerate(body.args) if arg in needed}


def _taken_apart(
    cond: Body, body: Body, makers: Mapping[int, Node], stacks: Sequence[Stack], count: float
) -> Scan:
    port_of = {Output(arg): port for port, arg in enumerate(body.args)}
    reads, writes = ([n for n in body.nodes.values() if n.op == op] for op in (_READ, _WRITE))
    _require(reads and all(node.inputs[0] in port_of for node in (*reads, *writes)))
    read_ports, write_ports = ([port_of[n.inputs[0]] for n in nodes] for nodes in (reads, writes))
    for node, port in zip((*reads, *writes), (*read_ports, *write_ports), strict=True):
        maker, is_read = makers[port], node.op == _READ
        _require(maker.op == (_FROM_TENSOR if is_read else _RESERVE))
        _require(body.results[port] == Output(body.args[port] if is_read else node.name))
        _require(node.attrs["element_dtype"] == maker.attrs["element_dtype"] in ANY_TYPE)
    _require(makers.keys() == {*read_ports, *write_ports})
    for port, node, _ in stacks:
        _require(port in write_ports and node.types[0] == makers[port].attrs["element_dtype"])

    indices = [node.inputs[1] for node in (*reads, *writes)]
    wanted = _ports_behind(cond, cond.results) | _ports_behind(body, indices)
    counters: list[int] = []
    while wanted.difference(counters):
        counters = sorted(wanted)
        wanted |= _ports_behind(body, (body.results[port] for port in counters))
    tensors = [port for port in range(len(body.args)) if port not in makers]
    _require(all(body.type_of(Output(body.args[port])) in ANY_TYPE for port in tensors))
    fixed = [port for port in tensors if body.results[port] == Output(body.args[port])]
    states = [port for port in tensors if port not in fixed and port not in counters]

    def args(function: Body, ports: Iterable[int]) -> list[str]:
        return [function.args[port] for port in ports]

    def updates(ports: Iterable[int]) -> list[Output]:
        return [body.results[port] for port in ports]

    items = by_name(argument(node.name, node.types[0]) for node in reads)
    test = _part(cond.nodes, args(cond, counters), cond.results)
    counting = _part(body.nodes, args(body, counters), [*updates(counters), *indices])
    counted = (*test.nodes.values(), *counting.nodes.values())
    _require(all(node.op in ELEMENTWISE or node.op in ("_Arg", "Const") for node in counted))
    cell = _part(
        {**body.nodes, **items},
        [*args(body, [*states, *fixed]), *items],
        [*updates(states), *(node.inputs[2] for node in writes)],
    )
    left = body.nodes.keys() - counting.nodes.keys() - cell.nodes.keys()
    _require(all(body.nodes[name].op in ("_Arg", "Const", _WRITE) for name in left))
    parts = counters, states, fixed, read_ports, write_ports, test, counting, cell
    return Scan(cond, body, makers, stacks, *parts, count)
