"""Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.math.precision import COMPLEXES, narrow, require
from zrt.kernels.registry import kernel


def _declare_transforms(suffix: str, rank: int) -> None:
    axes = tuple(range(-rank, 0))
    on_complex: dict[str, Any] = {"inputs": ["input: Tcomplex"], "outputs": ["output: Tcomplex"]}
    legacy: dict[str, Any] = {"inputs": ["input: complex64"], "outputs": ["output: complex64"]}

    @kernel(f"BatchFFT{suffix}", **legacy, heavy=True)
    @kernel(f"FFT{suffix}", **on_complex, heavy=True)
    def fft(x: Array) -> Array:
        _check_spectrum(x, rank)
        return np.fft.fftn(x, axes=axes) if x.size else x

    @kernel(f"BatchIFFT{suffix}", **legacy, heavy=True)
    @kernel(f"IFFT{suffix}", **on_complex, heavy=True)
    def inverse_fft(x: Array) -> Array:
        _check_spectrum(x, rank)
        return np.fft.ifftn(x, axes=axes) if x.size else x

    @kernel(
        f"RFFT{suffix}",
        inputs=["input: Treal", "fft_length: int32"],
        outputs=["output: Tcomplex"],
        heavy=True,
    )
    def real_fft(x: Array, fft_length: Array, *, Tcomplex: DType = dtypes.COMPLEX64) -> Any:
        lengths = _lengths(fft_length, rank)
        _check_covers(x, lengths)
        if not x.size or 0 in lengths:
            return np.zeros([*x.shape[:-rank], *_halved(lengths)], Tcomplex)
        return narrow(np.fft.rfftn(x, lengths, axes), Tcomplex)

    @kernel(
        f"IRFFT{suffix}",
        inputs=["input: Tcomplex", "fft_length: int32"],
        outputs=["output: Treal"],
        heavy=True,
    )
    def inverse_real_fft(x: Array, fft_length: Array, *, Treal: DType = dtypes.FLOAT32) -> Any:
        lengths = _lengths(fft_length, rank)
        _check_covers(x, _halved(lengths))
        if not x.size or 0 in lengths:
            return np.zeros([*x.shape[:-rank], *lengths], Treal)
        return narrow(np.fft.irfftn(x, lengths, axes), Treal)


def _check_spectrum(x: Array, rank: int) -> None:
    require(x.dtype, COMPLEXES)
    _check_covers(x, [0] * rank)


def _lengths(fft_length: Array, rank: int) -> list[int]:
    lengths: list[int] = fft_length.tolist()
    if fft_length.shape != (rank,) or min(lengths) < 0:
        raise InvalidArgumentError(f"fft_length must be a list of {rank} sizes, not {lengths}.")
    return lengths


def _halved(lengths: list[int]) -> list[int]:
    """The shape of the spectrum of a real signal."""
    *outer, last = lengths
    return [*outer, last // 2 + 1 if last else 0]


def _check_covers(x: Array, needed: list[int]) -> None:
    """An input may be cropped, or empty, but is never padded."""
    inner = x.shape[-len(needed) :]
    if x.ndim < len(needed) or any(0 < a < b for a, b in zip(inner, needed, strict=True)):
        raise InvalidArgumentError(
            f"The input's last sizes must be at least {needed}, but its shape is {list(x.shape)}."
        )


_declare_transforms("", 1)
_declare_transforms("2D", 2)
_declare_transforms("3D", 3)
