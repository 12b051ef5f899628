"""From an optimizer's update rule to its four ops: ref or resource, dense or sparse."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InternalError, InvalidArgumentError
from zrt.kernels.blocks import BLOCK_BYTES, map_blocks
from zrt.kernels.context import Context, Memory
from zrt.kernels.indexing import check_indices, check_rank
from zrt.kernels.registry import Kernel
from zrt.kernels.state.variable_slices import distinct_rounds
from zrt.kernels.state.variables import (
    Variable,
    VariableHandle,
    check_dtype,
    check_shape,
    declare_update,
    find_variable,
)

# Updates, in place, matching parts of the variables, given the same part of the gradient.
Step: TypeAlias = Callable[[Sequence[Array], Array], None]

_GRADIENT_NAMES = ("grad", "delta")


class _Layout(NamedTuple):
    """A rule's parameters: variables, then scalars, among which is the gradient."""

    names: tuple[str, ...]
    variables: int
    gradient: int


def optimizer(
    name: str, *, variables: int, sparse: bool = True, ref: bool = True
) -> Callable[[Kernel], Kernel]:
    """Declare the ops of a rule, whose parameters have the names and order of the op's inputs.

    The rule changes its first `variables` parameters in place. It is elementwise, so it is given a
    block or some rows at a time; and if it refuses its scalars, it does so before it writes.
    """

    def register(rule: Kernel) -> Kernel:
        names = rule.__code__.co_varnames[: rule.__code__.co_argcount]
        gradient = next(index for index, each in enumerate(names) if each in _GRADIENT_NAMES)
        layout = _Layout(names, variables, gradient)
        operands = [f"{x}: {'int64' if x == 'global_step' else 'T'}" for x in names[variables:]]
        forms = {f"Apply{name}": (operands, False)}
        if sparse:
            at = gradient - variables
            with_indices = [*operands[:at], "grad: T", "indices: Tindices", *operands[at + 1 :]]
            forms[f"SparseApply{name}"] = (with_indices, True)
        for op, (rest, is_sparse) in forms.items():
            update = functools.partial(_update, rule, layout, is_sparse)
            handles = [f"{x}: resource" for x in names[:variables]]
            declare_update(f"Resource{op}", handles + rest, [], rule, update)
            if ref:
                refs = [f"{x}: Ref(T)" for x in names[:variables]]
                declare_update(op, refs + rest, ["out: Ref(T)"], rule, update)
        return rule

    return register


def _update(
    rule: Callable[..., None],
    layout: _Layout,
    is_sparse: bool,
    *inputs: Any,
    context: Context,
    **attrs: Any,
) -> None:
    handles: Sequence[VariableHandle] = inputs[: layout.variables]
    before, gradient = inputs[layout.variables : layout.gradient], inputs[layout.gradient]
    after = inputs[layout.gradient + 1 + is_sparse :]
    scalar_names = (x for x in layout.names[layout.variables :] if x not in _GRADIENT_NAMES)
    for name, value in zip(scalar_names, before + after, strict=True):
        check_rank(value, 0, name)

    def step(parts: Sequence[Array], gradient_part: Array) -> None:
        rule(*parts, *before, gradient_part, *after, **attrs)

    # InternalError is what TensorFlow gives here for a resource variable that is uninitialised.
    variables = [find_variable(handle, context, InternalError) for handle in handles]
    if len(set(variables)) < len(variables):
        raise InvalidArgumentError("A variable cannot serve as its own optimizer slot.")
    with contextlib.ExitStack() as locks:
        for variable in sorted(variables, key=id):  # one order for all, so none waits in a circle
            locks.enter_context(variable.lock)
        context.check()
        shape = variables[0].value.shape
        for handle, variable in zip(handles, variables, strict=True):
            check_dtype(handle, handle.value_dtype, gradient.dtype)
            check_shape(handles[0], shape, variable.value.shape, f"its slot {handle}")
        if is_sparse:
            indices = inputs[layout.gradient + 1]
            _check_rows(handles[0], shape, gradient, indices)
            updated = _step_rows(step, variables, gradient, indices, context.scope.memory)
        else:
            check_shape(handles[0], shape, gradient.shape, "the gradient")
            updated = _step_all(step, variables, gradient, context.scope.memory)
        for variable, value in zip(variables, updated, strict=True):
            variable.commit(value)


def _step_all(
    step: Step, variables: Sequence[Variable], gradient: Array, memory: Memory
) -> Sequence[Array]:
    olds, news = zip(*(variable.buffers(memory) for variable in variables), strict=True)
    moved = [index for index, old in enumerate(olds) if old is not news[index]]

    def step_block(gradient_block: Array, *blocks: Array) -> None:
        for index, old_block in zip(moved, blocks[len(news) :], strict=True):
            blocks[index][...] = old_block
        step(blocks[: len(news)], gradient_block)

    map_blocks(step_block, gradient, *news, *(olds[index] for index in moved))
    return news


def _check_rows(
    handle: VariableHandle, shape: tuple[int, ...], gradient: Array, indices: Array
) -> None:
    check_rank(indices, 1, "indices")
    if not shape or gradient.shape != (len(indices), *shape[1:]):
        raise InvalidArgumentError(
            f"A gradient of shape {list(gradient.shape)} is not {len(indices)} rows of "
            f"variable {handle}, which has shape {list(shape)}."
        )
    check_indices(indices, shape[0])


def _step_rows(
    step: Step, variables: Sequence[Variable], gradient: Array, indices: Array, memory: Memory
) -> Sequence[Array]:
    targets = [variable.editable(memory) for variable in variables]
    rows_per_block = BLOCK_BYTES // max(gradient[:1].nbytes, 1) + 1
    for distinct in distinct_rounds(indices):
        for positions in np.split(distinct, range(rows_per_block, len(distinct), rows_per_block)):
            chosen = indices[positions]
            parts = [target[chosen] for target in targets]
            step(parts, gradient[positions])
            for target, part in zip(targets, parts, strict=True):
                target[chosen] = part
    return targets
