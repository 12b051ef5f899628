"""A plan at any stage, for reading: as lines of text, or as a Graphviz picture."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zrt.analysis.placement.segments import Segmenter, prerequisites
from zrt.formats.escaping import escaped
from zrt.framework import dtypes
from zrt.framework.devices import task_of
from zrt.framework.graph import Body, FunctionRef, Graph, Node, Output, topological_order
from zrt.kernels.native.evaluation import ALWAYS_RUN_ATTR
from zrt.kernels.native.region import LEFT_OUT_ATTR, REGION_OP, native_note

_MAX_ELEMENTS_SHOWN = 4
_MAX_ATTR = 60
_MAX_LABEL = 120
_TRANSFER_STYLE = 'color="#d62728", fontcolor="#d62728", penwidth=2, label="transfer"'


class Listing(NamedTuple):
    """One body, with its nodes in titled groups. `task` is empty before partitioning."""

    task: str
    function: str | None
    body: Body
    groups: Mapping[str, Sequence[Node]]


def listings(graphs: Mapping[str, Graph], *, segmented: bool = False) -> list[Listing]:
    """The bodies of each task's graph."""
    found = []
    for task, graph in graphs.items():
        segmenter = Segmenter(graph.functions)
        for function, body in [(None, graph.main), *graph.functions.items()]:
            groups = (
                _segments(body, segmenter) if segmented else {"": topological_order(body.nodes)}
            )
            found.append(Listing(task, function, body, groups))
    return found


def _segments(body: Body, segmenter: Segmenter) -> dict[str, Sequence[Node]]:
    segments = segmenter.cut(body)
    inside = {node.name for segment in segments for node in segment.nodes}
    groups: dict[str, Sequence[Node]] = {
        "": [n for n in body.nodes.values() if n.name not in inside]
    }
    for number, (segment, needs) in enumerate(zip(segments, prerequisites(segments), strict=True)):
        after = f", after {', '.join(map(str, sorted(needs)))}" if needs else ""
        groups[f"segment {number} ({segment.kind.name.lower()}{after})"] = segment.nodes
    return groups


def as_text(parts: Sequence[Listing]) -> list[str]:
    return [escaped(line) for part in parts for line in (*_body_lines(part), "")][:-1]


def _body_lines(part: Listing) -> Iterator[str]:
    body = part.body
    name = "main" if part.function is None else f"function {part.function}"
    results = ", ".join([*map(str, body.results), *(f"^{target}" for target in body.targets)])
    place = f" on {part.task}" if part.task else ""
    yield f"{name}({', '.join(body.args)}) -> ({results}){place}"
    for title, nodes in part.groups.items():
        if title:
            yield f"  {title}"
        for node in nodes:
            device = node.device.removeprefix(part.task)
            indent = "    " if title else "  "
            yield indent + _node_text(node) + (device and f"  @{device}") + native_note(node)
            if node.op == REGION_OP:
                yield from _member_lines(node.attrs["region"].body, indent + " ")


def _member_lines(body: Body, margin: str) -> Iterator[str]:
    # A region's argument is named after the tensor that it stands for, port and all.
    names = {Output(name): name for name in body.args if ":" in name}
    for node in body.nodes.values():
        if node.op != "_Arg":
            yield f"{margin} | {_node_text(node, names)}"
        if scan := node.attrs.get("scan"):
            yield from _member_lines(scan.cell, f"{margin} |")


def _node_text(node: Node, names: Mapping[Output, str] | None = None) -> str:
    defaults = {"T", "dtype"} if node.types else set()  # the outputs' types say as much
    defaults |= {ALWAYS_RUN_ATTR, LEFT_OUT_ATTR}
    operands = [(names or {}).get(source, str(source)) for source in node.inputs]
    operands += [f"^{name}" for name in node.controls]
    operands += [
        f"{key}={_shortened(_attr_text(value), _MAX_ATTR)}"
        for key, value in sorted(node.attrs.items())
        if key not in defaults
    ]
    types = ", ".join(map(dtypes.name_of, node.types))
    return f"{node.name}{types and ': '}{types} = {node.op}({', '.join(operands)})"


def _attr_text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_attr_text, value[:_MAX_ATTR]))}]"
    if isinstance(value, np.ndarray):
        is_small = 0 < value.size <= _MAX_ELEMENTS_SHOWN
        return str(value.tolist()) if is_small else f"<shape {list(value.shape)}>"
    if isinstance(value, FunctionRef):
        return value.name
    return dtypes.name_of(value) if dtypes.is_dtype(value) else str(value)


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def as_dot(parts: Sequence[Listing]) -> list[str]:
    """Workers are boxes, transfers are red, and control edges are dashed."""
    ids: dict[tuple[int, str], str] = {}
    boxes: dict[str, dict[str, list[str]]] = {}
    for index, part in enumerate(parts):
        for title, nodes in part.groups.items():
            function = "" if part.function is None else f"function {part.function}"
            caption = ", ".join(filter(None, [function, title]))
            for node in nodes:
                name = ids[index, node.name] = f"n{len(ids)}"
                box = boxes.setdefault(_task(part, node), {}).setdefault(caption, [])
                box.append(f"{name} [label={_quoted(node.name, node.op)}];")
    lines = ["digraph plan {", "  node [shape=box, style=rounded];"]
    for number, (task, groups) in enumerate(boxes.items()):
        content = []
        for inner, (caption, members) in enumerate(groups.items()):
            content += _box(f"{number}_{inner}", caption, members)
        lines += [f"  {line}" for line in _box(str(number), task, content)]
    return [*lines, *(f"  {edge}" for edge in _edges(parts, ids)), "}"]


def _task(part: Listing, node: Node) -> str:
    return part.task or task_of(node.device)


def _box(name: str, label: str, content: list[str]) -> list[str]:
    if not label:
        return content
    inside = [f"label={_quoted(label)};", *content]
    return [f"subgraph cluster_{name} {{", *(f"  {line}" for line in inside), "}"]


def _edges(parts: Sequence[Listing], ids: Mapping[tuple[int, str], str]) -> Iterator[str]:
    ends: dict[str, list[tuple[int, str]]] = {"_Send": [], "_Recv": []}
    for index, part in enumerate(parts):
        for node in part.body.nodes.values():
            if part.task and node.op in ends:
                ends[node.op].append((node.attrs["edge"], ids[index, node.name]))
            for position, name in enumerate(node.predecessors()):
                tasks = _task(part, part.body.nodes[name]), _task(part, node)
                styles = ["style=dashed"] * (position >= len(node.inputs))
                styles += [_TRANSFER_STYLE] * (all(tasks) and tasks[0] != tasks[1])
                yield f"{ids[index, name]} -> {ids[index, node.name]} [{', '.join(styles)}];"
    senders = dict(ends["_Send"])
    for edge, receiver in ends["_Recv"]:
        yield f"{senders[edge]} -> {receiver} [{_TRANSFER_STYLE}];"


def _quoted(*lines: str) -> str:
    special = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    safe = (escaped(_shortened(line, _MAX_LABEL)).translate(special) for line in lines)
    return '"' + "\\n".join(safe) + '"'
