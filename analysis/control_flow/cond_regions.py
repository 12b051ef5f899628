"""Finding the outermost conds of a body that have an If form.

A region is a connected set of nodes that may be dead, with the Merges that end it. It has an If
form when it depends on one predicate, no value leaves it except by those Merges, and nothing that
it needs waits for something that it gives.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

from zrt.analysis.control_flow.cond_states import ALWAYS, ELSE, THEN, CondState, StateMap
from zrt.analysis.facts.colocation import Groups
from zrt.framework.graph import Body, Node, Output, topological_order


class Region:
    """`branches` are the else and then nodes, in topological order.

    Each of `merges` has its else input first. `switches` may also serve other regions.
    """

    __slots__ = ("branches", "merges", "switches")

    def __init__(self) -> None:
        self.branches: tuple[list[Node], list[Node]] = [], []
        self.merges: list[Node] = []
        self.switches: dict[str, Node] = {}

    def members(self) -> list[Node]:
        return [*self.branches[0], *self.branches[1], *self.merges]

    def predicate(self) -> Output:
        """The copy of the predicate that the cond's own Switches use."""
        for switch in self.switches.values():
            if switch.inputs[0] != switch.inputs[1]:
                return switch.inputs[1]
        return next(iter(self.switches.values())).inputs[1]

    def absorb(self, other: Region) -> None:
        for mine, theirs in zip(self.branches, other.branches, strict=True):
            mine.extend(theirs)
        self.merges += other.merges
        self.switches |= other.switches


def find_regions(body: Body) -> list[Region]:
    order = topological_order(body.nodes)
    regions, unit_of = _Finder(body, order).regions()
    merges = {merge.name for region in regions.values() for merge in region.merges}
    # A unit is a region, or a node outside any. They are listed in the order in which they end.
    needs: dict[Hashable, list[Hashable]] = {}
    for node in order:
        unit = unit_of.get(node.name, node.name)
        sources = needs[unit] = needs.pop(unit, [])
        for name in node.predecessors():
            source = unit_of.get(name, name)
            # A member that follows one of the region's own Merges makes a cycle of one.
            if source != unit or name in merges:
                sources.append(source)
    # The outputs of one cond may be unconnected. Regions at one level cannot wait for each other.
    levels: dict[Hashable, int] = {}
    fused: dict[tuple[Output, int], Region] = {}
    for component in _strong_components(needs):
        level = 0
        for unit in component:
            for source in needs[unit]:
                if levels.get(source, 0) > level:
                    level = levels[source]
        if unit in regions and len(component) == 1 and unit not in needs[unit]:
            level += 1
            region = regions[unit]
            if (first := fused.setdefault((region.predicate(), level), region)) is not region:
                first.absorb(region)
        for unit in component:
            levels[unit] = level
    return [region for region in fused.values() if region.merges]


class _Finder:
    def __init__(self, body: Body, order: list[Node]) -> None:
        self._nodes = body.nodes
        self._states = StateMap(order)
        self._state_of = self._states.of_node  # empty for a node that is in no branch
        self._members: list[Node] = []
        self._groups = Groups()  # the members of each region
        self._entries: dict[Output, CondState] = {}  # the outputs of the outermost Switches
        self._sides: dict[str, CondState] = {}  # for a node of a branch, the entry that it follows
        self._invalid: list[str] = []  # members of regions that have no If form
        for node in order:
            if self._state_of[node.name]:
                self._add_to_branch(node)
            elif node.op == "Merge":
                self._add_merge(node)
            elif node.op == "Switch":
                for output in (Output(node.name, ELSE), Output(node.name, THEN)):
                    self._entries[output] = self._states.of_output(output)
        self._invalid += [result.node for result in body.results if self._state_of[result.node]]
        for source in [*body.results, *(s for node in order for s in node.inputs if s.port == 1)]:
            is_index = source.port == 1 and self._nodes[source.node].op == "Merge"
            if is_index and not self._state_of[source.node]:
                self._invalid.append(source.node)

    def regions(self) -> tuple[dict[Hashable, Region], dict[str, Hashable]]:
        """The regions, each by the name of one member; and that name for each member."""
        invalid = set(map(self._groups.find, self._invalid))
        regions: dict[Hashable, Region] = {}
        root_of = {}
        for node in self._members:
            if (root := self._groups.find(node.name)) in invalid:
                continue
            root_of[node.name] = root
            region = regions.get(root) or regions.setdefault(root, Region())
            for source in node.inputs:
                if source in self._entries:
                    region.switches[source.node] = self._nodes[source.node]
            if node.name in self._sides:
                region.branches[_branch(self._sides[node.name])].append(node)
            elif _branch(self._side_of(node.inputs[0]) or ALWAYS) == ELSE:
                region.merges.append(node)
            else:
                region.merges.append(node._replace(inputs=node.inputs[::-1]))
        return regions, root_of

    def _side_of(self, source: Output) -> CondState | None:
        return self._entries.get(source) or self._sides.get(source.node)

    def _add_to_branch(self, node: Node) -> None:
        sides = set()
        for source in node.inputs:
            if (side := self._side_of(source)) or self._states.of_output(source):
                sides.add(side)
        for name in node.controls:
            if self._state_of[name]:
                sides.add(self._sides.get(name))
        self._join(node)
        if len(sides) == 1 and (side := sides.pop()):
            self._sides[node.name] = side
        else:
            self._invalid.append(node.name)

    def _add_merge(self, node: Node) -> None:
        """It must join the two sides, each under no other condition."""
        sides = list(map(self._side_of, node.inputs))
        is_exact = sides == list(map(self._states.of_output, node.inputs))
        self._join(node)
        if not is_exact or len(sides) != 2 or sides[0] == sides[1] or node.controls:
            self._invalid.append(node.name)

    def _join(self, node: Node) -> None:
        self._members.append(node)
        for name in node.predecessors():
            if self._state_of[name]:
                self._groups.join(name, node.name)


def _branch(side: CondState) -> int:
    (condition,) = side
    return condition.branch


def _strong_components(needs: Mapping[Hashable, list[Hashable]]) -> Iterator[list[Hashable]]:
    """Tarjan's algorithm. A component comes after those that it needs."""
    lowest: dict[Hashable, int] = {}
    stack: list[Hashable] = []
    for start in needs:
        if start in lowest:
            continue
        if all(map(lowest.__contains__, needs[start])):  # the usual case, which needs no search
            lowest[start] = len(needs)
            yield [start]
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
