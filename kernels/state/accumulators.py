"""Conditional accumulators, which average the gradients that synchronous replicas send."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zrt.framework.dtypes import INT64, Array, DType
from zrt.framework.errors import CancelledError, InvalidArgumentError
from zrt.framework.shapes import UNKNOWN_SIZE, Shape
from zrt.kernels.arrays.scatter import combine_rows
from zrt.kernels.context import Context
from zrt.kernels.indexing import check_indices, check_rank, length_in, scalar, shape_of, vector
from zrt.kernels.math.precision import INEXACT, require
from zrt.kernels.registry import Kernel, kernel
from zrt.kernels.state import resources
from zrt.kernels.state.elements import check_element_dtype, check_element_shape
from zrt.kernels.state.resources import Handle

_REF = "handle: Ref(string)"
_STEP = "local_step: int64"


class AccumulatorSpec(NamedTuple):
    dtype: DType
    shape: Shape
    averages: bool
    is_sparse: bool


class _Sum(NamedTuple):
    values: Array
    # Of a sparse sum: the index of each row of the values, and how many gradients had it.
    rows: Array = np.empty(0, INT64)
    counts: Array = np.empty(0, INT64)


class Accumulator:
    """It drops a gradient that was computed before its own step, which each take advances."""

    def __init__(self, spec: AccumulatorSpec) -> None:
        self.spec = spec
        self.count = self.step = 0
        self.changed = threading.Condition()
        self._sum: _Sum | None = None
        self._is_dropped = False

    def apply(
        self, local_step: Array, add: Callable[[_Sum | None], _Sum], context: Context
    ) -> None:
        with self.changed:
            context.check()
            if scalar(local_step, "local_step") >= self.step:
                self._sum = add(self._sum)
                self.count += 1
                self.changed.notify_all()

    def take(self, num_required: Array, context: Context) -> tuple[_Sum, int]:
        wanted = length_in(num_required, "num_required", least=1)
        with context.on_abort(self._wake), self.changed:
            while True:
                context.check()
                if self._is_dropped:
                    raise CancelledError("The accumulator was reset, or its session closed.")
                if self._sum and self.count >= wanted:
                    taken = self._sum, self.count
                    self._sum, self.count, self.step = None, 0, self.step + 1
                    return taken
                self.changed.wait()

    def close(self) -> None:
        self._is_dropped = True
        self._wake()

    def _wake(self) -> None:
        with self.changed:
            self.changed.notify_all()


def _declare_accumulator(name: str, handle: str, is_sparse: bool) -> None:
    @kernel(name, outputs=[handle], stateful=True)
    def accumulator(
        *,
        dtype: DType,
        shape: Shape,
        container: str = "",
        shared_name: str = "",
        reduction_type: str = "MEAN",
        node: str,
        device: str,
        context: Context,
    ) -> Handle:
        require(dtype, INEXACT)
        if reduction_type not in ("MEAN", "SUM"):
            raise InvalidArgumentError("Attr 'reduction_type' must be MEAN or SUM.")
        spec = AccumulatorSpec(dtype, shape, reduction_type == "MEAN", is_sparse)
        made = Handle(*resources.locate(node, device, container, shared_name, False))
        held = resources.find_or_create(made, context, Accumulator, lambda: Accumulator(spec))
        if held.spec != spec:
            raise InvalidArgumentError(f"Accumulator {made} exists already, with other attrs.")
        return made


_declare_accumulator("ConditionalAccumulator", _REF, is_sparse=False)
_declare_accumulator("ResourceConditionalAccumulator", "handle: resource", is_sparse=False)
_declare_accumulator("SparseConditionalAccumulator", _REF, is_sparse=True)


def _both_forms(
    op: str, inputs: Sequence[str] = (), outputs: Sequence[str] = (), blocking: bool = False
) -> Callable[[Kernel], Kernel]:
    def register(function: Kernel) -> Kernel:
        for name, handle in ((op, _REF), (f"Resource{op}", "handle: resource")):
            args = [handle, *inputs]
            kernel(name, inputs=args, outputs=outputs, stateful=True, blocking=blocking)(function)
        return function

    return register


def _find(handle: Handle, context: Context) -> Accumulator:
    remedy = "To start with an empty one, call Session.reset."
    resources.refuse_if_lost(resources.checked(handle), context, "Accumulator", remedy)
    return resources.find(handle, context, Accumulator)


def _find_typed(handle: Handle, dtype: DType, is_sparse: bool, context: Context) -> Accumulator:
    found = _find(handle, context)
    check_element_dtype(found.spec.dtype, dtype)
    if found.spec.is_sparse != is_sparse:
        raise InvalidArgumentError(f"Accumulator {handle} is {'not ' * is_sparse}sparse.")
    return found


@_both_forms("AccumulatorNumAccumulated", outputs=["num_accumulated: int32"])
def count_of(handle: Handle, *, context: Context) -> np.int32:
    return np.int32(_find(handle, context).count)


@_both_forms("AccumulatorSetGlobalStep", ["new_global_step: int64"])
def set_step(handle: Handle, step: Array, *, context: Context) -> None:
    found = _find(handle, context)
    with found.changed:
        context.check()
        found.step = scalar(step, "new_global_step")


@_both_forms("AccumulatorApplyGradient", [_STEP, "gradient: dtype"])
def apply(handle: Handle, local_step: Array, gradient: Array, *, context: Context) -> None:
    found = _find_typed(handle, gradient.dtype, False, context)

    def add(total: _Sum | None) -> _Sum:
        check_element_shape(
            Shape(total.values.shape) if total else found.spec.shape, gradient.shape
        )
        if total is None:
            return _Sum(np.array(gradient, order="C"))
        np.add(total.values, gradient, out=total.values)
        return total

    found.apply(local_step, add, context)


@_both_forms("AccumulatorTakeGradient", ["num_required: int32"], ["average: dtype"], blocking=True)
def take(handle: Handle, num_required: Array, *, dtype: DType, context: Context) -> Any:
    found = _find_typed(handle, dtype, False, context)
    total, count = found.take(num_required, context)
    return total.values / dtype.type(count) if found.spec.averages else total.values


@kernel(
    "SparseAccumulatorApplyGradient",
    inputs=[
        *(_REF, _STEP),
        *("gradient_indices: int64", "gradient_values: dtype", "gradient_shape: int64"),
    ],
    stateful=True,
)
def apply_rows(
    handle: Handle,
    local_step: Array,
    rows: Array,
    values: Array,
    shape: Array,
    *,
    has_known_shape: bool,
    context: Context,
) -> None:
    found = _find_typed(handle, values.dtype, True, context)
    check_rank(rows, 1, "gradient_indices")
    if values.shape[:1] != rows.shape:
        raise InvalidArgumentError(f"There are {len(rows)} indices for {shape_of(values)}.")

    def add(total: _Sum | None) -> _Sum:
        if dims := found.spec.shape.dims:
            if has_known_shape:
                check_element_shape(found.spec.shape, vector(shape, "gradient_shape"))
            if dims[0] > 0:
                check_indices(rows, dims[0], "gradient_indices")
            check_element_shape(Shape(dims[1:]), values.shape[1:])
        if total is None:
            return _Sum(values.copy(), rows.copy(), np.ones_like(rows))
        check_element_shape(Shape(total.values.shape[1:]), values.shape[1:])
        merged, places = np.unique(np.concatenate([total.rows, rows]), return_inverse=True)
        sums = np.zeros((len(merged), *values.shape[1:]), values.dtype)
        combine_rows(np.add, sums, places, np.concatenate([total.values, values]))
        return _Sum(sums, merged, np.bincount(places, np.append(total.counts, np.ones_like(rows))))

    found.apply(local_step, add, context)


@kernel(
    "SparseAccumulatorTakeGradient",
    inputs=[_REF, "num_required: int32"],
    outputs=["indices: int64", "values: dtype", "shape: int64"],
    blocking=True,
)
def take_rows(
    handle: Handle, num_required: Array, *, dtype: DType, context: Context
) -> tuple[Array, Array, Array]:
    found = _find_typed(handle, dtype, True, context)
    (values, rows, counts), _ = found.take(num_required, context)
    if found.spec.averages:  # each row, over the gradients that had it
        values = values / counts.astype(dtype).reshape(-1, *[1] * (values.ndim - 1))
    length, *_ = found.spec.shape.dims or (UNKNOWN_SIZE,)
    return rows, values, np.array([length, *values.shape[1:]], INT64)
