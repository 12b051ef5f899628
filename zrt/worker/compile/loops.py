"""Writing a While that never waits as a Python loop."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy

from msgspec import Struct

from zrt.framework.graph import Body, Node, Output
from zrt.worker.compile import scalar_loops
from zrt.worker.compile.facts import static_value
from zrt.worker.compile.markers import is_true
from zrt.worker.compile.source import Function, spell

# `Generator.inline`
Inline = Callable[[Function, Body, list[str], set[str] | None], tuple[list[str], list[str]]]


class LoopWriter(Struct):
    """Writes statements that return the loop's variables, whose names are `args`."""

    function: Function
    inline: Inline
    node: Node
    cond: Body
    body: Body
    args: list[str]

    def write_for_scalars(self) -> None:
        """Operators take the place of kernels. They are right for arrays too, only unthreaded."""
        function = self.function
        scalars = [self.args[i] for i in scalar_loops.operand_positions(self.cond, self.body)]
        if not scalars:
            return
        function.write(f"if not ({' or '.join(f'{name}.ndim' for name in scalars)}):")
        function.depth += 1
        function.write("; ".join(f"{name} = {name}[()]" for name in scalars))
        if counter := scalar_loops.find_counter(self.cond, self.body):
            self._write_counted(counter, set(scalars))
        else:
            self.write_while(set(scalars))
        function.depth -= 1

    def write_while(self, scalars: set[str] | None = None) -> None:
        function, node = self.function, self.node
        function.write("while not context.aborted:")
        function.depth += 1
        (predicate,), _ = self.inline(function, self.cond, self.args, copy(scalars))
        function.write(f"if not ({is_true(node, predicate)}): return {spell(self.args)}", node)
        self._write_iteration(self.body, scalars)
        function.depth -= 1
        function.write("context.check()")

    def _write_counted(self, counter: scalar_loops.Counter, scalars: set[str]) -> None:
        function, cond = self.function, self.cond
        index, limit = self.args[counter.position], counter.limit.node
        if limit in cond.args:
            limit = self.args[cond.args.index(limit)]
        else:
            limit = function.bind(static_value(cond.nodes[limit]))
        function.write(f"for _ in range({index}, {limit}):")
        function.depth += 1
        function.write("if context.aborted: context.check()")
        body = _without_update(self.body, counter.position) if counter.increment else self.body
        self._write_iteration(body, scalars)
        function.depth -= 1
        function.write(f"{index} = max({index}, {limit})")
        function.write(f"return {spell(self.args)}")

    def _write_iteration(self, body: Body, scalars: set[str] | None) -> None:
        results, _ = self.inline(self.function, body, self.args, scalars)
        if changed := [pair for pair in zip(self.args, results, strict=True) if pair[0] != pair[1]]:
            targets, values = (", ".join(side) for side in zip(*changed, strict=True))
            self.function.write(f"{targets} = {values}", self.node)


def _without_update(body: Body, position: int) -> Body:
    results = list(body.results)
    update, results[position] = results[position].node, Output(body.args[position])
    nodes = {name: node for name, node in body.nodes.items() if name != update}
    return Body(nodes, body.args, tuple(results))
