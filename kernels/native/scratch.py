"""How much memory a run takes beside its inputs, outputs and weights."""

from __future__ import annotations

import math
from collections import Counter

from zrt.kernels.native.fusions import ATTENTION
from zrt.kernels.native.listing import Listing, Operation, Subgraph
from zrt.kernels.native.tracing import computed

_VIEWS = frozenset({"Identity", "Reshape", "Squeeze", "Unsqueeze"})
_BLOCKED = frozenset({"AveragePool", "Conv", "GlobalAveragePool", "MaxPool", "Resize"})


def largest_bytes(listing: Listing) -> int:
    return _largest([term.nbytes for term in listing.terms.values()])


def scratch_bytes(listing: Listing) -> int:
    """The most that is alive at once, if each tensor is freed at its last use."""
    return _peak(Subgraph((), (*listing.operations,), (*listing.outputs,)), listing)


def _peak(graph: Subgraph, listing: Listing) -> int:
    owners: dict[str, str] = {}  # of the memory under a view
    for op, inputs, outputs, _ in graph.operations:
        if op in _VIEWS:
            owners[outputs[0]] = owners.get(inputs[0], inputs[0])
    uses = Counter(owners.get(name, name) for step in graph.operations for name in step.inputs)
    given = {owners.get(name, name) for name in graph.outputs}
    alive: dict[str, int] = {}
    levels = [0]
    for step in graph.operations:
        for name in step.outputs:
            if name in listing.terms and name not in owners and name not in given:
                alive[name] = listing.terms[name].nbytes
        levels.append(computed(sum, [*alive.values(), _workspace(step, listing)]))
        uses.subtract(owners.get(name, name) for name in step.inputs)
        alive = {name: size for name, size in alive.items() if uses[name] > 0}
    return _largest(levels)


def _largest(sizes: list[int]) -> int:
    """With no guard on which that is."""
    largest: int = computed(max, list({id(size): size for size in sizes}.values()))
    return largest


def _workspace(step: Operation, listing: Listing) -> int:
    """What an operator takes for itself."""
    if body := dict(step.attrs).get("body"):
        sequences = sum(listing.terms[name].nbytes for name in step.inputs)  # measured: twice over
        return sequences + _peak(body._replace(outputs=()), listing)
    if step.op not in (*_BLOCKED, ATTENTION, "ConvTranspose", "Where"):
        return 0
    term = listing.terms[step.outputs[0]]
    if step.op == ATTENTION:  # the scores, and the operands by head
        (batch, queries, _), keys = term.shape, term.inputs[1].shape[1]
        scores = 4 * batch * int(term.attrs["num_heads"]) * queries * keys
        return scores + sum(operand.nbytes for operand in (*term.inputs, term))
    if step.op == "ConvTranspose":  # the patches of one image
        images, filters = term.inputs[:2]
        return 4 * math.prod(filters.shape[1:]) * math.prod(images.shape[2:])
    return 2 * term.nbytes if step.op == "Where" else _largest([term.inputs[0].nbytes, term.nbytes])
