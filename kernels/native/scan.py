"""A loop that walks along sequences, as a recurrent layer does, with the lists that it uses.

As a whole it takes tensors and gives tensors, so it can be a member of a region.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from zrt.framework.dtypes import FLOAT32, INT64, Array
from zrt.framework.graph import Body, Node
from zrt.kernels.context import Context
from zrt.kernels.indexing import scalar
from zrt.kernels.invoke import invoke
from zrt.kernels.native.evaluation import evaluate
from zrt.kernels.native.forms.arrays import repeated
from zrt.kernels.native.safeguards import checks_of, secure
from zrt.kernels.native.terms import (
    ITEM,
    PARAMETER,
    STATE,
    Cell,
    Dims,
    Tensor,
    Term,
    apply,
    apply_many,
    constant,
    in_order,
    item_of,
    leaf,
    require,
)
from zrt.kernels.native.tracing import computed
from zrt.kernels.registry import kernel
from zrt.kernels.state.elements import partial_shape

SCAN_OP = "_Scan"


class Stack(NamedTuple):
    """A TensorListStack of one of the loop's variables."""

    port: int
    node: Node
    element_shape: Array


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """A port is the position of a loop variable.

    The node takes a tensor for each port, and for a list the two inputs of the node that makes it.
    It gives the last value of each port that is no list, and then the stacks.
    """

    cond: Body
    body: Body
    makers: Mapping[int, Node]  # by port
    stacks: Sequence[Stack]
    # The same loop, taken apart. `counters` are the ports that decide the turns and the indices.
    counters: Sequence[int]
    states: Sequence[int]  # the other ports that change
    fixed: Sequence[int]  # the ports that do not
    reads: Sequence[int]  # the list of each TensorListGetItem
    writes: Sequence[int]
    test: Body  # counters -> whether to go on
    counting: Body  # counters -> counters, then the index of each read and each write
    cell: Body  # states, fixed, items read -> states, items written
    weight_count: float

    def __repr__(self) -> str:
        return " ".join(n.op for n in self.cell.nodes.values() if n.op not in ("_Arg", "Const"))

    def by_port(self, inputs: Sequence[Any]) -> list[Any]:
        given = iter(inputs)
        ports = range(len(self.body.args))
        return [(next(given), next(given)) if p in self.makers else next(given) for p in ports]


@kernel(SCAN_OP, inputs=["inputs: list(Tin)"], outputs=["outputs: list(Tout)"], heavy=True)
def run_scan(inputs: Sequence[Any], *, scan: Scan, context: Context) -> list[Any]:
    values = scan.by_port(inputs)
    for port, maker in scan.makers.items():
        (values[port],) = invoke(maker, values[port])
    while scalar(evaluate(scan.cond, values, context)[0], "The predicate"):
        values = evaluate(scan.body, values, context)
    stacked = [invoke(node, [values[port], shape])[0] for port, node, shape in scan.stacks]
    return [value for port, value in enumerate(values) if port not in scan.makers] + stacked


def translate_scan(
    scan: Scan, inputs: Sequence[Tensor], translate_cell: Callable[[list[Tensor]], list[Tensor]]
) -> list[Tensor]:
    ports = scan.by_port(inputs)
    sequences = [_sequence(*ports[port]) for port in scan.reads]
    longest = computed(max, [term.shape[0] for term in sequences])
    first = [ports[port].traced for port in scan.counters]
    counters, indices = computed(_count, scan, first, longest)
    turns = indices[0].shape[0]
    sequences = list(map(_taken, sequences, indices))

    initial = [ports[port].arranged() for port in scan.states]
    states = [Term(STATE, (), term.shape, term.dtype) for term in initial]
    arguments = [*map(Tensor.of, states), *(ports[port] for port in scan.fixed)]
    arguments += [Tensor.of(item_of(sequence)) for sequence in sequences]
    results = [result.arranged() for result in translate_cell(arguments)]
    updates, items = results[: len(states)], results[len(states) :]
    require([t.shape for t in updates] == [t.shape for t in states], "a state changes its shape")

    stacked: list[Term] = []
    places: dict[int, tuple[Any, int]] = {}  # the turn that gave each item, and the output
    for port, item, taken in zip(scan.writes, items, indices[len(sequences) :], strict=True):
        element_shape, length = (tensor.traced for tensor in ports[port])
        require(computed(_admits, element_shape, item.shape), "bad shapes")
        order, is_last = computed(_turns_of_items, taken, length)
        if is_last:  # only the last is kept, so it is one more state
            places[port] = order, len(states)
            initial.append(repeated(Tensor.of(constant(0, item.dtype)), item.shape).term)
            states.append(Term(STATE, (), item.shape, item.dtype))
            updates.append(item)
        else:
            places[port] = order, ~len(stacked)
            stacked.append(item)
    outputs = list(map(Tensor.of, _scan(initial, states, updates, stacked[::-1], turns)))

    for port, value in zip(scan.counters, counters, strict=True):
        ports[port] = Tensor.of(leaf(PARAMETER, value))
    for port, output in zip(scan.states, outputs, strict=False):
        ports[port] = output
    found = [tensor for port, tensor in enumerate(ports) if port not in scan.makers]
    for port, node, element_shape in scan.stacks:
        order, place = places[port]
        stack = outputs[place] if place < 0 else outputs[place].expanded(0)
        stack = Tensor.of(_taken(stack.arranged(), order))
        require(node.attrs.get("num_elements", -1) in (-1, order.shape[0]), "bad shapes")
        require(computed(_admits, element_shape, stack.shape[1:]), "bad shapes")
        found.append(stack)
    return found


def _admits(element_shape: Array, shape: Dims) -> bool:
    return partial_shape(element_shape).admits(shape)


def _turns_of_items(indices: Array, length: Array) -> tuple[Array, bool]:
    """The turn that writes each item of a list, and whether all turns write its only one."""
    require(not length.ndim, "bad shapes")
    if length == 1 and not indices.any():
        return indices[:1], True
    require(np.array_equal(np.sort(indices), np.arange(length.item())), "it leaves items unset")
    return np.argsort(indices), False


def _sequence(tensor: Tensor, element_shape: Tensor) -> Term:
    fits = tensor.rank and computed(_admits, element_shape.traced, tensor.shape[1:])
    require(fits, "bad shapes")
    return tensor.arranged()


def _taken(sequence: Term, indices: Any) -> Term:
    length, *rest = sequence.shape
    if computed(_takes_all, indices, length):
        return sequence
    return apply("Gather", sequence, leaf(PARAMETER, indices), shape=(indices.shape[0], *rest))


def _takes_all(indices: Array, length: int) -> bool:
    require(indices.min() >= 0 and indices.max() < length, "an index is out of range")
    return np.array_equal(indices, np.arange(length))


def _count(scan: Scan, first: list[Any], most: int) -> tuple[list[Any], list[Array]]:
    """The counters' last values, and the indices that each read and write takes in turn.

    The counters are taken to go on in equal steps, which is then checked for all turns at once.
    """
    second = [*evaluate(scan.counting, first), *evaluate(scan.test, first)]
    require(not any(np.ndim(value) for value in (*first, *second)), "a counter is no scalar")
    require(all(value.dtype.kind == "i" for value in first), "a counter is no integer")
    taken = np.arange(most + 1)
    counters = [(a + (b - a) * taken).astype(a.dtype) for a, b in zip(first, second, strict=False)]
    (goes_on,) = evaluate(scan.test, counters)
    turns = int(np.argmin(goes_on))
    require(turns, "it takes no turn, or more turns than there are items")
    counters = [counter[: turns + 1] for counter in counters]
    values = evaluate(scan.counting, [counter[:-1] for counter in counters])
    for counter, value in zip(counters, values, strict=False):
        require((counter[1:] == value).all(), "it counts in uneven steps")
    indices = [np.broadcast_to(index, turns).astype(INT64) for index in values[len(counters) :]]
    return [counter[-1] for counter in counters], indices


def _scan(
    initial: list[Term], states: list[Term], updates: list[Term], stacked: list[Term], turns: int
) -> list[Term]:
    """The last states, and then the stacks."""
    secure(_inner([*updates, *stacked], states))
    checks = [check for term in _inner([*updates, *stacked], states) for check in checks_of(term)]
    if checks:
        checksum = Term(STATE, (), (), FLOAT32)
        initial, states = [constant(0), *initial], [checksum, *states]
        updates = [apply("Sum", checksum, *checks), *updates]
    results = [*updates, *stacked]
    inner = _inner(results, states)
    items = [term for term in inner if term.op == ITEM]
    steps = [term for term in inner if term.inputs]
    used = [*results, *(source for term in steps for source in term.inputs)]
    outer = dict.fromkeys(term for term in used if term not in inner)
    like = [*states, *(Term(ITEM, (), (turns, *t.shape), t.dtype) for t in stacked)]
    cell = Cell([*states, *items], steps, results, bool(checks))
    inputs = [*initial, *(item.value for item in items), *outer]
    return apply_many("Scan", inputs, like, body=cell, num_scan_inputs=len(items))[bool(checks) :]


def _inner(results: list[Term], states: list[Term]) -> dict[Term, None]:
    """The terms that differ from turn to turn, in order. The others are computed once."""
    inner = dict.fromkeys(states)
    for term in in_order(results):
        if term.op == ITEM or any(source in inner for source in term.inputs):
            inner[term] = None
    return inner
