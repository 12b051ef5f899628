"""Finding the outermost conds of a body that have an If form.

A region is a connected set of nodes that may be dead, with the Merges that end it. It has an If
form when it hangs on one predicate, no value leaves it except by those Merges, and nothing that
it needs waits for something that it gives.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from zrt.analysis.control_flow.cond_states import Condition, StateMap
from zrt.analysis.facts.colocation import Groups
from zrt.framework.graph import Body, Node, Output, topological_order


@dataclass
class Region:
    """`branches` are the else and then nodes, in topological order.

    Each of `merges` has its else input first. `switches` may also serve other regions.
    """

    branches: tuple[list[Node], list[Node]] = field(default_factory=lambda: ([], []))
    merges: list[Node] = field(default_factory=list)
    switches: dict[str, Node] = field(default_factory=dict)

    def members(self) -> list[Node]:
        return [*self.branches[0], *self.branches[1], *self.merges]

    def predicate(self) -> Output:
        """The copy of the predicate that the cond's own Switches use."""
        inputs = [switch.inputs for switch in self.switches.values()]
        return next((predicate for data, predicate in inputs if data != predicate), inputs[0][1])

    def absorb(self, other: Region) -> None:
        for mine, theirs in zip(self.branches, other.branches, strict=True):
            mine.extend(theirs)
        self.merges += other.merges
        self.switches |= other.switches


def find_regions(body: Body) -> list[Region]:
    order = topological_order(body.nodes)
    regions = _Finder(body, order).regions()
    unit_of = {node.name: name for name, region in regions.items() for node in region.members()}
    merges = {merge.name for region in regions.values() for merge in region.merges}
    needs: dict[str, list[str]] = {}
    for node in order:
        unit = unit_of.get(node.name, node.name)
        sources = needs.setdefault(unit, [])
        for name in node.predecessors():
            source = unit_of.get(name, name)
            # A member that follows one of the region's own Merges makes a cycle of one.
            if source != unit or name in merges:
                sources.append(source)
    # The outputs of one cond may be unconnected. Regions at one level cannot wait for each other.
    levels: dict[str, int] = {}
    fused: dict[tuple[Output, int], Region] = {}
    for component in _strong_components(needs):
        level = max((levels.get(name, 0) for unit in component for name in needs[unit]), default=0)
        unit = component[0]
        if unit in regions and len(component) == 1 and unit not in needs[unit]:
            level += 1
            fused.setdefault((regions[unit].predicate(), level), Region()).absorb(regions[unit])
        levels.update(dict.fromkeys(component, level))
    return [region for region in fused.values() if region.merges]


class _Finder:
    def __init__(self, body: Body, order: list[Node]) -> None:
        self._body = body
        self._order = order
        self._states = StateMap(order)
        self._groups = Groups()  # the members of each region
        self._sides: dict[str, Condition] = {}  # the outermost condition on each node of a branch
        self._spoiled: list[str] = []  # members of regions that have no If form
        used = {source for node in order for source in node.inputs}.union(body.results)
        for node in order:
            if self._states.of_node[node.name]:
                self._add_to_branch(node)
            elif node.op == "Merge":
                self._add_merge(node, Output(node.name, 1) in used)
        self._spoiled += [result.node for result in body.results if self._is_inside(result.node)]

    def regions(self) -> dict[str, Region]:
        """The regions, by the name of one of their members."""
        spoiled = set(map(self._root, self._spoiled))
        regions: dict[str, Region] = {}
        for node in self._order:
            if node.name not in self._groups or (root := self._root(node.name)) in spoiled:
                continue
            region = regions.get(root) or regions.setdefault(root, Region())
            for source in node.inputs:
                if self._states.of_output(source) and not self._is_inside(source.node):
                    region.switches[source.node] = self._body.nodes[source.node]
            if self._is_inside(node.name):
                region.branches[self._sides[node.name].branch].append(node)
            else:
                inputs = sorted(node.inputs, key=lambda source: self._side_of(source) or ())
                region.merges.append(node._replace(inputs=tuple(inputs)))
        return regions

    def _is_inside(self, name: str) -> bool:
        return bool(self._states.of_node[name])

    def _side_of(self, source: Output) -> Condition | None:
        node = self._body.nodes[source.node]
        if node.op == "Switch" and not self._is_inside(node.name):
            return Condition(self._states.origin(node.inputs[1]), source.port)
        return self._sides.get(node.name)

    def _add_to_branch(self, node: Node) -> None:
        sides = {self._side_of(source) for source in node.inputs if self._states.of_output(source)}
        sides.update(self._sides.get(name) for name in node.controls if self._is_inside(name))
        self._join(node)
        if len(sides) == 1 and (side := sides.pop()):
            self._sides[node.name] = side
        else:
            self._spoiled.append(node.name)

    def _add_merge(self, node: Node, has_index_used: bool) -> None:
        sides = [self._side_of(source) for source in node.inputs]
        is_exact = all(
            self._states.of_output(source) == {side}
            for source, side in zip(node.inputs, sides, strict=True)
        )
        has_both_sides = len(sides) == len(set(sides)) == 2
        self._join(node)
        if not (is_exact and has_both_sides) or has_index_used or node.controls:
            self._spoiled.append(node.name)

    def _join(self, node: Node) -> None:
        self._groups.join(node.name, node.name)
        for name in filter(self._is_inside, node.predecessors()):
            self._groups.join(name, node.name)

    def _root(self, name: str) -> str:
        return str(self._groups.find(name))


def _strong_components(needs: Mapping[str, list[str]]) -> Iterator[list[str]]:
    """Tarjan's algorithm. A component comes after those that it needs."""
    lowest: dict[str, int] = {}
    stack: list[str] = []
    for start in needs:
        if start in lowest:
            continue
        lowest[start] = 0
        stack.append(start)
        path = [(start, 0, iter(needs[start]))]
        while path:
            name, position, waiting = path[-1]
            unseen = next((other for other in waiting if other not in lowest), None)
            if unseen is not None:
                lowest[unseen] = len(stack)
                path.append((unseen, len(stack), iter(needs[unseen])))
                stack.append(unseen)
                continue
            path.pop()
            lowest[name] = min([position, *(lowest[other] for other in needs[name])])
            if lowest[name] == position:
                component = stack[position:]
                del stack[position:]
                lowest.update(dict.fromkeys(component, len(needs)))
                yield component
