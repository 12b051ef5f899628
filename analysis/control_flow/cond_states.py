"""When each tensor of a body without frames is live, in terms of the predicates of its Switches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from msgspec import Struct

from zrt.framework.errors import InternalError, InvalidArgumentError
from zrt.framework.graph import Node, Output

# Conds nested deeper than this are not followed, which keeps states small.
MAX_COND_DEPTH = 24
ELSE, THEN = 0, 1
_UNKNOWN = -1


class Condition(Struct, frozen=True, gc=False):
    """A predicate has the value `branch`. With `_UNKNOWN`, only: that tensor is live."""

    predicate: Output
    branch: int

    def opposite(self) -> Condition:
        return Condition(self.predicate, 1 - self.branch)


# A tensor is live exactly when all the conditions of its state hold.
CondState: TypeAlias = frozenset[Condition]
ALWAYS: CondState = frozenset()
DEAD: CondState = frozenset({Condition(Output(""), _UNKNOWN)})


def join_non_merge(first: CondState, second: CondState) -> CondState:
    """The state of a node that needs both inputs."""
    if DEAD in (first, second):
        return DEAD
    if first <= second:
        return second
    for condition in first - second:
        if condition.opposite() in second:
            raise InvalidArgumentError(
                f"A node has inputs from both branches on '{condition.predicate}'."
            )
    return first | second


def join_merge(incoming: CondState, accumulated: CondState | None) -> CondState:
    """The state of a Merge that ends a cond. `accumulated` is None before its first input."""
    if accumulated is None:
        return incoming
    if not incoming:
        raise InternalError("A Merge has an input that is in no branch.")
    if DEAD in (incoming, accumulated):
        return DEAD
    differing = list(incoming ^ accumulated)
    if len(differing) != 2 or differing[0].opposite() != differing[1]:
        raise InvalidArgumentError("A Merge's inputs are not the two branches on one predicate.")
    return incoming & accumulated


class StateMap:
    """The states of nodes, given in topological order, and of their outputs.

    Nothing is refused. A node with inputs from both branches is dead, and a Merge that ends no
    cond gets a condition of its own, about which nothing is known.
    """

    def __init__(self, order: Iterable[Node]) -> None:
        self.of_node: dict[str, CondState] = {}
        self._of_port: dict[Output, CondState] = {}  # where that differs from the node's
        self._origins: dict[Output, Output] = {}
        self._taken: dict[Output, tuple[CondState, CondState]] = {}  # by predicate: else, then
        self._opposites: set[tuple[CondState, CondState]] = set()
        for node in order:
            self._add(node)

    def of_output(self, output: Output) -> CondState:
        return self._of_port.get(output) or self.of_node[output.node]

    def origin(self, output: Output) -> Output:
        """The tensor of which `output` is a copy, through Identities and Switches."""
        return self._origins.get(output, output)

    def _add(self, node: Node) -> None:
        of_node, of_port, name = self.of_node, self._of_port, node.name
        states = []
        for source in node.inputs:
            states.append(of_port.get(source) or of_node[source.node])
        if node.op == "Merge":
            state = ALWAYS if tuple(states) in self._opposites else _merged(Output(name), states)
        elif node.op == "ControlTrigger":
            state = ALWAYS
        else:
            if node.controls:
                states += map(of_node.__getitem__, node.controls)
            state = _joined(Output(name), states) if any(states) else ALWAYS
        of_node[name] = state
        if node.op == "Identity":
            self._origins[Output(name)] = self.origin(node.inputs[0])
        elif node.op in ("Switch", "_SwitchN"):
            origin = self.origin(node.inputs[0])
            taken = self._sides(self.origin(node.inputs[1])) if node.op == "Switch" else None
            for port in range(len(node.types)):
                output = Output(name, port)
                self._origins[output] = origin
                if taken is None:
                    of_port[output] = _unknown(output)
                else:
                    of_port[output] = (
                        _joined(output, [state, taken[port]]) if state else taken[port]
                    )

    def _sides(self, predicate: Output) -> tuple[CondState, CondState]:
        sides = self._taken.get(predicate)
        if sides is None:
            sides = frozenset([Condition(predicate, ELSE)]), frozenset([Condition(predicate, THEN)])
            self._taken[predicate] = sides
            self._opposites.update((sides, sides[::-1]))
        return sides


def _unknown(output: Output) -> CondState:
    return frozenset({Condition(output, _UNKNOWN)})


def _joined(output: Output, states: list[CondState]) -> CondState:
    joined = ALWAYS
    for state in states:
        if not joined or not state or state is joined:
            joined = joined or state
            continue
        try:
            joined = join_non_merge(joined, state)
        except InvalidArgumentError:
            return DEAD
        if len(joined) > MAX_COND_DEPTH:
            return _unknown(output)
    return joined


def _merged(output: Output, states: list[CondState]) -> CondState:
    live = [state for state in states if state != DEAD]
    if ALWAYS in live:
        return ALWAYS
    if len(live) < 2:
        return live[0] if live else DEAD
    try:
        return join_merge(*live) if len(live) == 2 else _unknown(output)
    except InvalidArgumentError:
        return _unknown(output)


def both_live(first: CondState, second: CondState) -> bool:
    """Whether one run can meet both states."""
    return _joined(Output(""), [first, second]) != DEAD
