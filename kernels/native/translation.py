"""From a region's nodes and the shapes of its inputs to terms.

What follows from weights and shapes alone is computed here, by the numpy kernels.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import FLOAT32
from zrt.framework.graph import Body, Node, Output
from zrt.kernels.invoke import invoke
from zrt.kernels.math.precision import narrow
from zrt.kernels.native.evaluation import ALWAYS_RUN_ATTR
from zrt.kernels.native.forms.convolutions import CONVOLUTIONS, dilated
from zrt.kernels.native.rules import RULES, SHAPE_OPS, Kernel, is_made_in_each_run, stand_in
from zrt.kernels.native.scan import SCAN_OP, translate_scan
from zrt.kernels.native.terms import CONSTANT, PARAMETER, Tensor, apply, leaf, require
from zrt.kernels.native.tolerance import tolerant_nodes
from zrt.kernels.native.tracing import computed, fixed
from zrt.kernels.registry import OPS


class Translator:
    """For one set of weights. It keeps what it has computed from them."""

    def __init__(self, body: Body, *, is_cell: bool = False) -> None:
        self._body = body
        self._tolerant = tolerant_nodes(body, is_cell=is_cell)
        self._fixed: dict[str, list[Any]] = {}
        self._cells: dict[str, Translator] = {}
        self._users: defaultdict[Output, list[str]] = defaultdict(list)
        for node in body.nodes.values():
            for source in node.inputs:
                if node.op not in SHAPE_OPS:
                    self._users[source].append(node.op)
        for result in body.results:
            self._users[result].append("")

    def results(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        tensors = dict(zip(map(Output, self._body.args), arguments, strict=True))
        for node in self._body.nodes.values():
            if node.op != "_Arg":
                outputs = self._outputs(node, [tensors[source] for source in node.inputs])
                if node.op == "BatchToSpaceND" and not outputs[0].is_known:
                    outputs = [self._dilated(node, tensors) or outputs[0]]
                for port, tensor in enumerate(outputs):
                    output = Output(node.name, port)
                    tensors[output] = tensor
                    tensor.term.shared |= len(self._users[output]) > 1
        return [tensors[result] for result in self._body.results]

    def _outputs(self, node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if node.op == SCAN_OP:
            scan = node.attrs["scan"]
            if node.name not in self._cells:
                self._cells[node.name] = Translator(scan.cell, is_cell=True)
            return translate_scan(scan, inputs, self._cells[node.name].results)
        if node.op == "Cast" and node.types[0] == inputs[0].term.dtype == FLOAT32:
            return inputs  # 16-bit weights are widened only as they are packed
        if ALWAYS_RUN_ATTR in node.attrs:
            inputs = _first_as_data(inputs, RULES[self._rule_name(node)].static)
        if all(tensor.is_fixed for tensor in inputs):
            if node.name not in self._fixed:
                self._fixed[node.name] = invoke(node, self._operands(node, inputs))
            return [Tensor.of(leaf(CONSTANT, value)) for value in self._fixed[node.name]]
        is_known = all(tensor.is_known for tensor in inputs) and not is_made_in_each_run(node)
        if is_known or node.op in SHAPE_OPS:
            values = computed(Kernel(node), *self._operands(node, inputs))
            return [Tensor.of(leaf(PARAMETER, value)) for value in values]
        node = node._replace(attrs={**OPS[node.op].defaults, **node.attrs})
        made = RULES[self._rule_name(node)].translate(node, *inputs)
        outputs = [made] if isinstance(made, Tensor) else made
        require(all(0 not in x.term.shape for x in (*inputs, *outputs) if not x.is_known), "empty")
        return outputs

    def _operands(self, node: Node, inputs: Sequence[Tensor]) -> list[Any]:
        """For a kernel. A 16-bit weight may not have been widened yet."""
        typed = zip(inputs, map(self._body.type_of, node.inputs), strict=True)
        return [
            computed(narrow, x.traced, dtype)
            if x.is_known and x.term.value.dtype != dtype
            else stand_in(x)
            for x, dtype in typed
        ]

    def _dilated(self, last: Node, tensors: Mapping[Output, Tensor]) -> Tensor | None:
        """TensorFlow writes a dilation as SpaceToBatchND, a convolution and BatchToSpaceND."""
        chain = [last]
        while len(chain) < 5 and chain[0].inputs and chain[0].op != "SpaceToBatchND":
            chain.insert(0, self._body.nodes[chain[0].inputs[0].node])
        first, middle = chain[0], chain[len(chain) // 2]
        around = [node.op for node in chain[1:-1] if node is not middle]
        if first.op != "SpaceToBatchND" or middle.op not in CONVOLUTIONS or len(chain) % 2 == 0:
            return None
        x, blocks, paddings = (tensors[source] for source in first.inputs)
        rates, crops = tensors[last.inputs[1]].value.tolist(), tensors[last.inputs[2]]
        if rates != blocks.value.tolist():
            return None
        difference = computed(np.subtract, paddings.traced, crops.traced)
        filters, margins = tensors[middle.inputs[1]], fixed(difference).tolist()
        if not around:
            return dilated(middle, x, filters, rates, margins)
        # In one dimension, the convolution is given images with one row.
        is_row = around == ["ExpandDims", "Squeeze"] and x.rank == 3 and filters.shape[0] == 1
        if is_row and tensors[chain[1].inputs[1]].value.item() in (1, -3):
            is_row = chain[3].attrs["squeeze_dims"] in ((1,), (-3,))
            rows = dilated(middle, x.expanded(1), filters, [1, *rates], [[0, 0], *margins])
            return rows.squeezed([1]) if rows and is_row else None
        return None

    def _rule_name(self, node: Node) -> str:
        is_rough = node.op == "Erfc" or (node.op == "Sigmoid" and node.name in self._tolerant)
        return f"_Rough{node.op}" if is_rough else node.op


def _first_as_data(inputs: Sequence[Tensor], static: Sequence[int]) -> list[Tensor]:
    """With the first operand that is no axis or size hidden from what would compute it ahead."""
    at = min(set(range(len(inputs))) - {position % len(inputs) for position in static})
    hidden = Tensor(apply("Identity", inputs[at].term), inputs[at].order)
    return [*inputs[:at], hidden, *inputs[at + 1 :]]
