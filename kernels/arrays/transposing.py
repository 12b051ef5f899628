"""Reordering a tensor's axes, or the elements along them."""

from __future__ import annotations

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import (
    axis_in,
    check_indices,
    check_least_rank,
    check_rank,
    shape_of,
    vector,
)
from zrt.kernels.registry import kernel


@kernel("Transpose", inputs=["x: T", "perm: Tperm"], outputs=["y: T"])
def transpose(value: Array, perm: Array) -> Array:
    return value.transpose(vector(perm, "perm"))


@kernel("ConjugateTranspose", inputs=["x: T", "perm: Tperm"], outputs=["y: T"])
def conjugate_transpose(value: Array, perm: Array) -> Array:
    return transpose(value.conj() if value.dtype.kind == "c" else value, perm)


@kernel("InvertPermutation", inputs=["x: T"], outputs=["y: T"])
def invert_permutation(permutation: Array) -> Array:
    check_rank(permutation, 1, "x")
    check_indices(permutation, permutation.size, "x")
    inverse = np.full(permutation.size, -1, permutation.dtype)
    inverse[permutation] = np.arange(permutation.size)
    if (inverse < 0).any():
        raise InvalidArgumentError(f"x is not a permutation: it lacks {inverse.argmin()}.")
    return inverse


@kernel("ReverseV2", inputs=["tensor: T", "axis: Tidx"], outputs=["output: T"])
def reverse_v2(value: Array, axis: Array) -> Array:
    return np.flip(value, tuple(vector(axis, "axis")))


@kernel("Reverse", inputs=["tensor: T", "dims: bool"], outputs=["output: T"])
def reverse(value: Array, dims: Array) -> Array:
    if dims.shape != (value.ndim,):
        raise InvalidArgumentError(
            f"dims must have one entry for each axis of {shape_of(value)}, "
            f"but has {shape_of(dims)}."
        )
    return reverse_v2(value, np.flatnonzero(dims))


@kernel("ReverseSequence", inputs=["input: T", "seq_lengths: Tlen"], outputs=["output: T"])
def reverse_sequence(value: Array, lengths: Array, *, seq_dim: int, batch_dim: int = 0) -> Array:
    if seq_dim == batch_dim or not (0 <= seq_dim < value.ndim and 0 <= batch_dim < value.ndim):
        raise InvalidArgumentError(
            f"seq_dim {seq_dim} and batch_dim {batch_dim} must be two axes of {shape_of(value)}."
        )
    batch, steps = value.shape[batch_dim], value.shape[seq_dim]
    if lengths.shape != (batch,):
        raise InvalidArgumentError(
            f"seq_lengths must have shape [{batch}], but has {shape_of(lengths)}."
        )
    check_indices(lengths, steps + 1, "seq_lengths")
    step, ends = np.arange(steps), lengths[:, None]
    source = np.where(step < ends, ends - 1 - step, step)
    moved = np.moveaxis(value, (batch_dim, seq_dim), (0, 1))
    return np.moveaxis(moved[np.arange(batch)[:, None], source], (0, 1), (batch_dim, seq_dim))


@kernel("Roll", inputs=["input: T", "shift: Tshift", "axis: Taxis"], outputs=["output: T"])
def roll(value: Array, shift: Array, axis: Array) -> Array:
    check_least_rank(value, 1, "input")
    if shift.ndim > 1 or shift.shape != axis.shape:
        raise InvalidArgumentError(
            "shift and axis must be two scalars or two vectors of one length, "
            f"but have {shape_of(shift)} and {shape_of(axis)}."
        )
    axes = [axis_in(one, value.ndim) for one in axis.ravel().tolist()]
    return np.roll(value, shift.ravel().tolist(), axes) if axes else value
