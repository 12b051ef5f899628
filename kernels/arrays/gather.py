"""Picking slices out of a tensor by index."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.boxing import unboxed
from zrt.kernels.indexing import (
    along,
    axis_in,
    blank,
    check_coordinates,
    check_indices,
    check_least_rank,
    inside,
    scalar,
    shape_of,
)
from zrt.kernels.registry import kernel

_INPUTS = ["params: Tparams", "indices: Tindices"]


def _take(params: Array, indices: Array, axis: int) -> Array:
    if indices.ndim == 0:
        return np.array(params[along(axis, int(indices))], order="C")
    # take() is the quicker, but first copies the whole of an array that is not contiguous.
    return params.take(indices, axis) if params.flags.c_contiguous else params[along(axis, indices)]


def gather_axis(params: Array, indices: Array, axis: int = 0, batch_dims: int = 0) -> Array:
    """`GatherV2` with a plain axis. The result never shares memory with `params`."""
    check_least_rank(params, 1, "params")
    position = axis_in(axis, params.ndim)
    if batch_dims:
        if not -indices.ndim <= batch_dims <= indices.ndim:
            raise InvalidArgumentError(
                f"batch_dims is {batch_dims}, but indices has only {shape_of(indices)}."
            )
        batch_dims += indices.ndim if batch_dims < 0 else 0
        if position < batch_dims or params.shape[:batch_dims] != indices.shape[:batch_dims]:
            raise InvalidArgumentError(
                f"params ({shape_of(params)}) and indices ({shape_of(indices)}) must share "
                f"{batch_dims} leading sizes, all before axis {position}."
            )
    outer, inner = params.shape[:position], params.shape[position + 1 :]
    shape = (*outer, *indices.shape[batch_dims:], *inner)
    if 0 in shape:
        return np.empty(shape, params.dtype)
    limit = params.shape[position]
    check_indices(indices, limit)
    if not batch_dims:
        return _take(params, indices, position)
    batch = math.prod(outer[:batch_dims])
    starts = np.arange(math.prod(outer)).reshape(batch, -1, 1) * limit
    rows = starts + indices.reshape(batch, 1, -1)
    return _take(params.reshape(-1, *inner), rows, 0).reshape(shape)


@kernel("Gather", inputs=_INPUTS, outputs=["output: Tparams"])
def gather(params: Array, indices: Array) -> Any:
    return unboxed(gather_axis(params, indices))


@kernel("GatherV2", inputs=[*_INPUTS, "axis: Taxis"], outputs=["output: Tparams"])
def gather_v2(params: Array, indices: Array, axis: Array, *, batch_dims: int = 0) -> Any:
    return unboxed(gather_axis(params, indices, scalar(axis, "axis"), batch_dims))


def ignores_bad_indices(policy: str) -> bool:
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise InvalidArgumentError(
            f"Attr 'bad_indices_policy' must be DEFAULT, ERROR or IGNORE, not {policy!r}."
        )
    return policy == "IGNORE"


@kernel("GatherNd", inputs=_INPUTS, outputs=["output: Tparams"])
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str = "") -> Any:
    """The result never shares memory with `params`."""
    check_least_rank(params, 1, "params")
    check_least_rank(indices, 1, "indices")
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    if depth > params.ndim:
        raise InvalidArgumentError(f"{depth} coordinates are too many for {shape_of(params)}.")
    if count and not params.size:
        raise InvalidArgumentError(f"Nothing can be gathered from {shape_of(params)}.")
    shape = (*indices.shape[:-1], *params.shape[depth:])
    if depth == 0:
        return np.broadcast_to(params, shape).copy()
    rows = indices.reshape(count, depth)
    if ignores_bad_indices(bad_indices_policy):
        valid = inside(rows, params.shape[:depth])
        result = blank((count, *params.shape[depth:]), params.dtype)
        result[valid] = params[tuple(rows[valid].T)]
        return result.reshape(shape)
    check_coordinates(indices, params.shape)
    return unboxed(params[tuple(rows.T)].reshape(shape))
