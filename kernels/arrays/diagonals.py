"""Reading and writing the diagonals and bands of matrices."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.indexing import blank, check_least_rank, check_rank, scalar, shape_of
from zrt.kernels.registry import kernel

_MAIN = np.array(0)
_INFERRED = np.array(-1)
_ALIGNMENTS = ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")

_PART_INPUTS = ["input: T", "k: int32", "padding_value: T"]
_SET_INPUTS = ["input: T", "diagonal: T", "k: int32"]
_MAKE_INPUTS = ["diagonal: T", "k: int32", "num_rows: int32", "num_cols: int32", "padding_value: T"]


class _Band(NamedTuple):
    """How some diagonals of a matrix are packed, the highest first, into rows of one length."""

    shape: tuple[int, ...]  # of the packed form
    used: Array  # a mask of that shape, false for padding
    rows: Array  # where in the matrix each used element lies
    columns: Array


def _read_range(k: Array) -> tuple[int, int]:
    ends = k.ravel().tolist()
    if k.ndim > 1 or len(ends) not in (1, 2) or ends[0] > ends[-1]:
        raise InvalidArgumentError(f"k must be one diagonal, or a lower and an upper, not {ends}.")
    return ends[0], ends[-1]


def _band(matrices: Array, k: Array, align: str) -> _Band:
    check_least_rank(matrices, 2, "input")
    if align not in _ALIGNMENTS:
        raise InvalidArgumentError(f"Attr 'align' must be one of {_ALIGNMENTS}, not {align!r}.")
    height, width = matrices.shape[-2:]
    low, high = _read_range(k)
    if any(end and not -height < end < width for end in (low, high)):
        raise InvalidArgumentError(f"k is {k.tolist()}, which lies outside {shape_of(matrices)}.")
    offsets = np.arange(high, low - 1, -1)[:, None] if low < high else np.array([low])
    first_row, first_column = np.maximum(-offsets, 0), np.maximum(offsets, 0)
    lengths = np.minimum(height - first_row, width - first_column)
    longest = lengths.max()
    to_right = np.where(offsets > 0, align.startswith("RIGHT"), align.endswith("RIGHT"))
    steps = np.arange(longest) - to_right * (longest - lengths)
    used = (steps >= 0) & (steps < lengths)
    return _Band(used.shape, used, (first_row + steps)[used], (first_column + steps)[used])


def _write_band(matrices: Array, diagonal: Array, k: Array, align: str) -> Array:
    band = _band(matrices, k, align)
    needed = [*matrices.shape[:-2], *band.shape]
    if list(diagonal.shape) != needed:
        raise InvalidArgumentError(
            f"diagonal must have shape {needed}, but has {shape_of(diagonal)}."
        )
    matrices[..., band.rows, band.columns] = diagonal[..., band.used]
    return matrices


@kernel("MatrixDiagPartV3", inputs=_PART_INPUTS, outputs=["diagonal: T"])
def matrix_diag_part_v3(value: Array, k: Array, fill: Array, *, align: str = "RIGHT_LEFT") -> Array:
    check_rank(fill, 0, "padding_value")
    band = _band(value, k, align)
    packed = np.full((*value.shape[:-2], *band.shape), fill)
    packed[..., band.used] = value[..., band.rows, band.columns]
    return packed


@kernel("MatrixDiagPartV2", inputs=_PART_INPUTS, outputs=["diagonal: T"])
def matrix_diag_part_v2(value: Array, k: Array, fill: Array) -> Array:
    return matrix_diag_part_v3(value, k, fill, align="LEFT_LEFT")


@kernel("MatrixDiagPart", "BatchMatrixDiagPart", inputs=["input: T"], outputs=["diagonal: T"])
def matrix_diag_part(value: Array) -> Array:
    check_least_rank(value, 2, "input")
    return value.diagonal(0, -2, -1).copy()


@kernel("MatrixSetDiagV3", inputs=_SET_INPUTS, outputs=["output: T"])
def matrix_set_diag_v3(
    value: Array, diagonal: Array, k: Array, *, align: str = "RIGHT_LEFT"
) -> Array:
    return _write_band(value.copy(), diagonal, k, align)


@kernel("MatrixSetDiagV2", inputs=_SET_INPUTS, outputs=["output: T"])
def matrix_set_diag_v2(value: Array, diagonal: Array, k: Array) -> Array:
    return matrix_set_diag_v3(value, diagonal, k, align="LEFT_LEFT")


@kernel(
    "MatrixSetDiag", "BatchMatrixSetDiag", inputs=["input: T", "diagonal: T"], outputs=["output: T"]
)
def matrix_set_diag(value: Array, diagonal: Array) -> Array:
    return matrix_set_diag_v3(value, diagonal, _MAIN)


@kernel("MatrixDiagV3", inputs=_MAKE_INPUTS, outputs=["output: T"])
def matrix_diag_v3(
    diagonal: Array,
    k: Array,
    num_rows: Array,
    num_cols: Array,
    fill: Array,
    *,
    align: str = "RIGHT_LEFT",
) -> Array:
    check_rank(fill, 0, "padding_value")
    low, high = _read_range(k)
    packed_rank = 1 if low == high else 2
    check_least_rank(diagonal, packed_rank, "diagonal")
    if low < high and diagonal.shape[-2] != high - low + 1:
        raise InvalidArgumentError(f"k is {k.tolist()}, but diagonal has {shape_of(diagonal)}.")
    least = diagonal.shape[-1] - min(high, 0), diagonal.shape[-1] + max(low, 0)
    height, width = scalar(num_rows, "num_rows"), scalar(num_cols, "num_cols")
    if height == width == -1:
        height = width = max(least)
    height, width = least[0] if height == -1 else height, least[1] if width == -1 else width
    if min(height - least[0], width - least[1]) != 0:
        raise InvalidArgumentError(
            f"Diagonals of {shape_of(diagonal)} at {k.tolist()} do not fit {height} rows "
            f"and {width} columns."
        )
    matrices = np.full((*diagonal.shape[:-packed_rank], height, width), fill)
    return _write_band(matrices, diagonal, k, align) if diagonal.size else matrices


@kernel("MatrixDiagV2", inputs=_MAKE_INPUTS, outputs=["output: T"])
def matrix_diag_v2(
    diagonal: Array, k: Array, num_rows: Array, num_cols: Array, fill: Array
) -> Array:
    return matrix_diag_v3(diagonal, k, num_rows, num_cols, fill, align="LEFT_LEFT")


@kernel("MatrixDiag", "BatchMatrixDiag", inputs=["diagonal: T"], outputs=["output: T"])
def matrix_diag(diagonal: Array) -> Array:
    return matrix_diag_v3(diagonal, _MAIN, _INFERRED, _INFERRED, blank((), diagonal.dtype))


@kernel("Diag", inputs=["diagonal: T"], outputs=["output: T"])
def diag(diagonal: Array) -> Array:
    check_least_rank(diagonal, 1, "diagonal")
    return np.diagflat(diagonal).reshape(diagonal.shape * 2)


@kernel("DiagPart", inputs=["input: T"], outputs=["diagonal: T"])
def diag_part(value: Array) -> Array:
    half = value.shape[: value.ndim // 2]
    if value.shape != half * 2:
        raise InvalidArgumentError(f"The two halves of {shape_of(value)} must be the same.")
    count = math.prod(half)
    return matrix_diag_part(value.reshape(count, count)).reshape(half)


@kernel(
    "BatchMatrixBandPart",
    inputs=["input: T", "num_lower: int64", "num_upper: int64"],
    outputs=["band: T"],
)
@kernel(
    "MatrixBandPart",
    inputs=["input: T", "num_lower: Tindex", "num_upper: Tindex"],
    outputs=["band: T"],
)
def matrix_band_part(value: Array, num_lower: Array, num_upper: Array) -> Array:
    check_least_rank(value, 2, "input")
    height, width = value.shape[-2:]
    lower, upper = scalar(num_lower, "num_lower"), scalar(num_upper, "num_upper")
    if lower > height or upper > width:
        raise InvalidArgumentError(
            f"num_lower {lower} and num_upper {upper} exceed the matrices of {shape_of(value)}."
        )
    if value.size == 0:
        return value
    kept = np.tri(height, width, upper if upper >= 0 else width, bool)
    if lower >= 0:
        kept &= ~np.tri(height, width, -lower - 1, bool)
    return np.where(kept, value, blank((), value.dtype))
