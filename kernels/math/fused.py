"""The kernel of several elementwise ops that were fused into one node.

Small inputs go through generated straight-line code, and large ones through blocks. If either
fails, the original nodes run one by one, so that the error is the one they would have raised.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from zrt.framework.dtypes import DType
from zrt.framework.graph import Node
from zrt.kernels.invoke import bound_keywords, invoke
from zrt.kernels.math.elementwise import ELEMENTWISE, OPERATORS
from zrt.kernels.math.precision import BOOLS, NUMBERS
from zrt.kernels.math.stages import LARGE, Formula, Stage, run_in_blocks
from zrt.kernels.registry import OPS, kernel

FUSED_OP = "_FusedElementwise"
FUSABLE_TYPES = NUMBERS | BOOLS

# With a positive constant for a divisor, these need none of their kernels' checks.
_INTEGER_DIVISIONS = {"FloorDiv": "{} // {}", "FloorMod": "{} % {}"}
_NODE_FIELDS = ("name", "op", "attrs", "types", "device", "origin")

_TEMPLATE = """
def build({bound}):
    def run({inputs}):
        try:
            if {maybe_large}:
                return run_large({inputs})
            {body}
            return result
        except Exception:
            pass
        return replay({inputs})
    return run
"""


def is_fusable(node: Node, last_input_type: DType) -> bool:
    op = ELEMENTWISE[node.op]
    if last_input_type not in op.formulas or not {last_input_type, *node.types} <= FUSABLE_TYPES:
        return False
    # An attr that the formula does not take must be at its default.
    return all(
        key in op.attrs or np.array_equal(node.attrs.get(key, default), default)
        for key, default in OPS[node.op].defaults.items()
    )


class Step(NamedTuple):
    node: Node
    operands: tuple[int, ...]  # positions among the inputs, then constants, then steps' results
    last_input_type: DType


@dataclass(frozen=True, eq=False)
class Program:
    input_count: int
    constants: tuple[Any, ...]  # scalars
    steps: tuple[Step, ...]  # the last gives the result

    def __reduce__(self) -> tuple[Any, ...]:
        """In columns, which pickle quicker than objects. A step's node does not need its edges."""
        nodes, operands, types = zip(*self.steps, strict=True)
        columns = [list(map(attrgetter(field), nodes)) for field in _NODE_FIELDS]
        return _restore, (self.input_count, self.constants, columns, operands, types)

    def __repr__(self) -> str:
        return " ".join(step.node.op for step in self.steps)

    @cached_property
    def run(self) -> Callable[..., Any]:
        """Generated code. Its source holds only operators and numbered names."""
        inputs = [f"x{position}" for position in range(self.input_count)]
        bound: dict[str, Any] = {}

        def bind(value: object) -> str:
            bound[name := f"c{len(bound)}"] = value
            return name

        lines = self.statements(inputs, "result", bind, bound)
        bound |= {"run_large": self._run_large, "replay": self._replay}
        source = _TEMPLATE.format(
            bound=", ".join(bound),
            inputs=", ".join(inputs),
            maybe_large=_size_test(inputs),
            body="; ".join(lines),
        )
        return _compile(source)(*bound.values())

    def statements(
        self, inputs: list[str], result: str, bind: Callable[[Any], str], bound: Mapping[str, Any]
    ) -> list[str]:
        """One for each step, for small inputs. `bind` adds to `bound`, and gives the name."""
        names = [*inputs, *map(bind, self.constants)]
        first = len(names)
        last_use = {position: step for step in self.steps for position in step.operands}
        free = [f"t{number}" for number in range(len(self.steps), 0, -1)]
        lines = []
        for step in self.steps:
            node, positions, dtype = step
            operands = []
            for position in positions:
                operands.append(names[position])
                if position >= first and last_use.get(position) is step:
                    del last_use[position]
                    free.append(names[position])
            pattern = _operator_pattern(node.op, dtype)
            if node.op in _INTEGER_DIVISIONS and _is_positive_integer(bound.get(operands[1])):
                pattern = _INTEGER_DIVISIONS[node.op]
            if pattern:
                expression = pattern.format(*operands)
            else:
                has_check = ELEMENTWISE[node.op].check is not None
                function = _kernel_of(node) if has_check else _formula(step)
                expression = f"{bind(function)}({', '.join(operands)})"
            names.append(result if step is self.steps[-1] else free.pop())
            lines.append(f"{names[-1]} = {expression}")
        return lines

    @cached_property
    def _stages(self) -> list[Stage]:
        return [Stage(_formula(step), step.operands, step.node.types[0]) for step in self.steps]

    def _run_large(self, *inputs: Any) -> Any:
        first = len(inputs) + len(self.constants)
        shapes = self._shapes(inputs)
        # Steps on operands that are yet to be broadcast would be repeated in every block.
        size = math.prod(shapes[-1])
        blocked = [p for p in range(first, len(shapes)) if math.prod(shapes[p]) == size]
        values = self._evaluate(inputs, skipped=set(blocked))
        renumbered = {position: number for number, position in enumerate([*values, *blocked])}
        stages = [
            Stage(formula, tuple([renumbered[operand] for operand in operands]), dtype)
            for formula, operands, dtype in [self._stages[p - first] for p in blocked]
        ]
        return run_in_blocks(stages, list(values.values()), shapes[-1])

    def _shapes(self, inputs: Sequence[Any]) -> list[tuple[int, ...]]:
        shapes = [x.shape for x in inputs] + [()] * len(self.constants)
        for node, operands, _ in self.steps:
            given = [shapes[operand] for operand in operands]
            if check := ELEMENTWISE[node.op].check:
                check(*given)
            distinct = set(given) - {()}
            shapes.append(distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct))
        return shapes

    def _replay(self, *inputs: Any) -> Any:
        return self._evaluate(inputs, skipped=set()).popitem()[1]

    def _evaluate(self, inputs: Sequence[Any], skipped: set[int]) -> dict[int, Any]:
        """Run the steps not skipped, unfused, and give the values still needed, by position."""
        values = dict(enumerate([*inputs, *self.constants]))
        uses = Counter([operand for step in self.steps for operand in step.operands])
        for position, (node, operands, _) in enumerate(self.steps, len(values)):
            if position not in skipped:
                (values[position],) = invoke(node, [values[operand] for operand in operands])
                for operand in operands:
                    uses[operand] -= 1
                    if not uses[operand]:
                        del values[operand]
        return values


def _restore(
    input_count: int,
    constants: tuple[Any, ...],
    columns: list[list[Any]],
    operands: Sequence[tuple[int, ...]],
    types: Sequence[DType],
) -> Program:
    names, ops, *rest = columns
    nodes = map(Node, names, ops, repeat(()), repeat(()), *rest)
    return Program(input_count, constants, tuple(map(Step, nodes, operands, types)))


def _formula(step: Step) -> Formula:
    op = ELEMENTWISE[step.node.op]
    formula = op.formulas[step.last_input_type]
    return partial(formula, **bound_keywords(step.node)) if op.attrs else formula


@cache
def _operator_pattern(name: str, dtype: DType) -> str | None:
    op = ELEMENTWISE[name]
    is_operator = op.formulas[dtype] in OPERATORS and not op.check and not op.attrs
    return OPERATORS[op.formulas[dtype]][1] if is_operator else None


def _is_positive_integer(value: object) -> bool:
    return isinstance(value, np.integer) and bool(value > 0)


def _kernel_of(node: Node) -> Callable[..., Any]:
    function = OPS[node.op].kernel
    assert function is not None
    return partial(function, **bound_keywords(node))


def _size_test(inputs: Sequence[str]) -> str:
    """An expression for whether the result is large. Sizes are quicker to get than shapes."""
    test = f"{' * '.join(f'{name}.size' for name in inputs) or 1} >= {LARGE}"
    if len(inputs) > 1:
        test += f" and broadcast({', '.join(inputs)}).size >= {LARGE}"
    return test


@lru_cache(maxsize=256)
def _compile(source: str) -> Callable[..., Callable[..., Any]]:
    """The pieces of a long chain often have the same source."""
    namespace: dict[str, Any] = {"broadcast": np.broadcast}
    exec(compile(source, "<fused elementwise>", "exec"), namespace)
    build: Callable[..., Callable[..., Any]] = namespace["build"]
    return build


@kernel(FUSED_OP, inputs=["inputs: list(Tin)"], outputs=["output: T"])
def fused_elementwise(inputs: Sequence[Any], *, program: Program) -> Any:
    return program.run(*inputs)
