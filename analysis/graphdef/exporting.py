"""From the IR back to a GraphDef that TensorFlow can import."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping

from zrt.analysis.graphdef.validate import is_supported
from zrt.framework import attrs as attr_values
from zrt.framework import dtypes
from zrt.framework.graph import Body, Graph, Namer, Node, Output, reachable_functions
from zrt.kernels import OPS
from zrt.proto import graph_pb2


def export_graph(graph: Graph) -> graph_pb2.GraphDef:
    graph_def = graph_pb2.GraphDef()
    graph_def.versions.producer = graph.producer
    export_nodes(graph.main.nodes.values(), graph_def)
    export_functions(reachable_functions(graph.main, graph.functions), graph_def)
    return graph_def


def export_nodes(nodes: Iterable[Node], graph_def: graph_pb2.GraphDef) -> None:
    for node in nodes:
        if node.op == "_Arg":
            attrs = {"dtype": node.types[0], "shape": node.attrs.get("shape")}
            node = node._replace(op="Placeholder", attrs=attrs)
        _fill(graph_def.node.add(), node, _top_level_name, node.controls)


def export_functions(functions: Mapping[str, Body], graph_def: graph_pb2.GraphDef) -> None:
    for name, body in functions.items():
        _fill_function(graph_def.library.function.add(), name, body)


def _top_level_name(output: Output) -> str:
    return str(output) if output.port else output.node


def _fill(
    node_def: graph_pb2.NodeDef,
    node: Node,
    spell: Callable[[Output], str],
    controls: Iterable[str],
) -> None:
    node_def.name, node_def.op, node_def.device = node.name, node.op, node.device
    node_def.input.extend([*map(spell, node.inputs), *(f"^{name}" for name in controls)])
    for key, value in node.attrs.items():
        if value is not None:
            node_def.attr[key].CopyFrom(attr_values.to_proto(value))


def _fill_function(function: graph_pb2.FunctionDef, name: str, body: Body) -> None:
    signature = function.signature
    signature.name = name
    namer = Namer(body.nodes.keys() - set(body.args))
    # TensorFlow allows fewer characters in an argument's name than in a node's.
    args = {arg: namer.fresh("arg_" + re.sub(r"[^a-z0-9_]", "_", arg.lower())) for arg in body.args}

    def spell(output: Output) -> str:
        return args.get(output.node) or _function_name(body.nodes[output.node], output.port)

    for arg, spelled in args.items():
        signature.input_arg.add(name=spelled).type = _enum(body.type_of(Output(arg)))
    for node in body.nodes.values():
        if node.name not in args:
            controls = [args.get(control, control) for control in node.controls]
            _fill(function.node_def.add(), node, spell, controls)
            has_effect = not is_supported(node) or OPS[node.op].stateful
            signature.is_stateful |= has_effect or any(node.function_names())
    for result in body.results:
        output = signature.output_arg.add(name=namer.fresh("result"))
        output.type = _enum(body.type_of(result))
        function.ret[output.name] = spell(result)
    for target in body.targets:
        if target not in args:
            signature.control_output.append(namer.fresh("effect"))
            function.control_ret[signature.control_output[-1]] = target


def _enum(dtype: dtypes.DType) -> graph_pb2.DataType:
    return dtypes.to_enum(dtype)  # type: ignore[return-value]


def _function_name(node: Node, port: int) -> str:
    """`node:output:index`, where the index counts within that output."""
    for arg in OPS[node.op].outputs if is_supported(node) else ():
        if port < arg.count(node.attrs):
            return f"{node.name}:{arg.name}:{port}"
        port -= arg.count(node.attrs)
    return f"{node.name}:output:{port}"
