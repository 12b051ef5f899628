"""Fuse each convolution with the padding before it and the elementwise ops after it.

Bias, batch norm, a residual and an activation then cost no passes over memory of their own. Where
the filter is constant, what is constant of them is multiplied into it here, once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np

from zrt.framework.dtypes import FLOAT32, FLOAT64, Array
from zrt.framework.errors import OpError
from zrt.framework.graph import Body, Namer, Node, Output, topological_order
from zrt.kernels import OPS
from zrt.kernels.nn.convolution import Convolution
from zrt.kernels.nn.epilogue import NO_EPILOGUE
from zrt.kernels.nn.layers import BATCH_NORMS, COMMUTATIVE, STEP_OPS, Layer, Step

_RANKS = {"Conv2D": 4, "DepthwiseConv2dNative": 4, "Conv3D": 5}
_AT_HAND = frozenset({"Const", "_Arg", "ReadVariableOp"})


def fuse_layers(body: Body) -> Body:
    if not any(node.op in _RANKS for node in body.nodes.values()):
        return body
    order = topological_order(body.nodes)
    fuser = _Fuser(body, order)
    for node in order:
        if node.op in _RANKS and node.types[0] in (FLOAT32, FLOAT64):
            fuser.fuse(node)
    return replace(body, nodes=fuser.nodes)


class _Fuser:
    def __init__(self, body: Body, order: list[Node]) -> None:
        self.nodes = dict(body.nodes)
        self._original = body.nodes
        self._namer = Namer(body.nodes)
        self._waits = _waits(body, order)
        self._taken: set[str] = set()
        # Nodes that must stay as they are seen from outside.
        self._pinned = {*body.roots(), *(name for node in order for name in node.controls)}
        self._statistics_fetched = {result.node for result in body.results if result.port}
        self._uses: defaultdict[str, list[tuple[Node, int]]] = defaultdict(list)
        for node in order:
            for place, source in enumerate(node.inputs):
                self._uses[source.node].append((node, place))

    def fuse(self, product: Node) -> None:
        convolution = _convolution(product)
        if convolution is None:
            return
        images, filters = product.inputs
        steps = self._steps(product)
        members = [product, *(step.node for step in steps)]
        pad = self._original[images.node]
        if padded := self._with_padding(convolution, pad):
            convolution, images = padded, pad.inputs[0]
            members.insert(0, pad)
            self._release(pad.inputs[1:])
        if len(members) == 1:
            return
        filters, steps = self._fold(product, convolution, filters, steps)
        inputs = (images, filters, *(source for step in steps for source in _operands(step)))
        last, dtype = members[-1], product.types[0]
        for member in members[:-1]:
            del self.nodes[member.name]
        self.nodes[last.name] = last._replace(
            op="_Layer",
            inputs=inputs,
            controls=tuple(dict.fromkeys(name for node in members for name in node.controls)),
            attrs={"T": dtype, "N": len(inputs), "layer": Layer(product, convolution, (*steps,))},
            types=(dtype,),
        )

    def _only_use(self, name: str) -> tuple[Node, int] | None:
        uses = self._uses[name]
        return uses[0] if len(uses) == 1 and name not in self._pinned else None

    def _constant(self, source: Output) -> Array | None:
        node = self._original[source.node]
        value: Array | None = node.attrs.get("value")
        return value if node.op == "Const" and not node.controls else None

    def _release(self, constants: Iterable[Output]) -> None:
        for source in constants:
            if self._only_use(source.node):
                del self.nodes[source.node]

    def _steps(self, product: Node) -> list[Step]:
        """The chain of nodes that each have the one before to themselves."""
        steps, last = [], product
        while (use := self._only_use(last.name)) and self._can_follow(product, Step(*use)):
            steps.append(Step(*use))
            last = use[0]
            self._taken.add(last.name)
        return steps

    def _can_follow(self, product: Node, step: Step) -> bool:
        node = step.node
        if node.op not in STEP_OPS or node.name in self._taken or node.device != product.device:
            return False
        if step.place and node.op not in COMMUTATIVE:
            return False
        if node.op in BATCH_NORMS and not self._only_normalizes(node):
            return False
        # Otherwise the product would sit idle until something slow and unrelated had finished.
        return self._waits[node.name] == self._waits[product.name]

    def _only_normalizes(self, node: Node) -> bool:
        return (
            not node.attrs["is_training"]
            and node.attrs["data_format"] in ("NHWC", "NCHW", "NDHWC", "NCDHW")
            and len(set(node.types)) == 1
            and node.name not in self._statistics_fetched
            and not any(user.inputs[place].port for user, place in self._uses[node.name])
        )

    def _with_padding(self, convolution: Convolution, pad: Node) -> Convolution | None:
        """The convolution that does `pad`'s work too."""
        use = self._only_use(pad.name)
        if pad.op != "Pad" or not use or use[0].device != pad.device:
            return None
        layout, motion, _ = convolution
        amounts = self._constant(pad.inputs[1])
        if motion.padding != "VALID" or amounts is None or amounts.shape != (layout.rank, 2):
            return None
        try:
            padding = layout.padding("EXPLICIT", amounts.ravel().tolist())
        except OpError:
            return None
        return convolution._replace(motion=motion._replace(padding=padding))

    def _fold(
        self, product: Node, convolution: Convolution, filters: Output, steps: list[Step]
    ) -> tuple[Output, list[Step]]:
        """Turn the leading constant steps into a scaled filter and one bias."""
        weights, layout = self._constant(filters), convolution.layout
        # A copy of a shared filter for each of its users could take any amount of memory.
        if weights is None or weights.ndim != layout.rank or not self._only_use(filters.node):
            return filters, steps
        channels = weights.shape[-1] * (weights.shape[-2] if convolution.depthwise else 1)
        shape = (*[-1] * (layout.rank - 1), channels)
        epilogue, folded = NO_EPILOGUE, 0
        with np.errstate(all="ignore"):
            for step in steps:
                values = [v for v in map(self._constant, _operands(step)) if v is not None]
                known = values and len(values) == len(step.node.inputs) - 1
                if not known or not (joined := step.join(epilogue, values, layout, shape)):
                    break
                epilogue, folded = joined, folded + 1
            if epilogue.scale is None or not weights.size:
                return filters, steps
            scaled = (weights.reshape(-1, channels) * epilogue.scale).reshape(weights.shape)
        self._release([filters, *(source for step in steps[:folded] for source in _operands(step))])
        filters, rest = self._add_constant(product, "filter", scaled), steps[folded:]
        if epilogue.shift is None:
            return filters, rest
        shift = epilogue.shift.reshape(-1, *[1] * (layout.rank - 2) * layout.channels_first)
        inputs = (Output(product.name), self._add_constant(product, "bias", shift))
        bias = product._replace(op="AddV2", inputs=inputs, attrs={"T": weights.dtype})
        return filters, [Step(bias), *rest]

    def _add_constant(self, product: Node, role: str, value: Array) -> Output:
        value.flags.writeable = False
        name = self._namer.fresh(f"{product.name}/folded_{role}")
        attrs = {"dtype": value.dtype, "value": value}
        self.nodes[name] = Node(name, "Const", (), (), attrs, (value.dtype,), product.device)
        return Output(name)


def _operands(step: Step) -> tuple[Output, ...]:
    return step.node.inputs[: step.place] + step.node.inputs[step.place + 1 :]


def _convolution(node: Node) -> Convolution | None:
    """None if the attrs are bad: the node is then left to say so when it runs."""
    names = ("data_format", "strides", "padding", "explicit_paddings", "dilations")
    try:
        data_format, strides, padding, explicit, dilations = (node.attrs[name] for name in names)
        depthwise = node.op == "DepthwiseConv2dNative"
        return Convolution.of(
            _RANKS[node.op], data_format, strides, padding, explicit, dilations, depthwise
        )
    except (OpError, KeyError, TypeError):
        return None


def _waits(body: Body, order: list[Node]) -> dict[str, Hashable]:
    """A mark for each node. Nodes with equal marks wait for the same slow things.

    Slow are blocking ops, control flow, and what another device computes.
    """
    marks: dict[str, Hashable] = {}
    unions: dict[frozenset[Hashable], int] = {}
    for node in order:
        found: set[Hashable] = set()
        for name in node.predecessors():
            source = body.nodes[name]
            remote = source.device != node.device and source.op not in _AT_HAND
            found.add(name if remote else marks.get(name))
        found.discard(None)
        op = OPS.get(node.op)
        if op is None or op.blocking or any(node.function_names()):
            marks[node.name] = node.name
        elif len(found) > 1:
            marks[node.name] = unions.setdefault(frozenset(found), len(unions))
        else:
            marks[node.name] = next(iter(found), None)
    return marks
