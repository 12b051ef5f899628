"""np.fft. Each transform is made of TensorFlow's one-dimensional ones."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from zrt.framework.dtypes import INT32
from zrt.framework.errors import InvalidArgumentError
from zrt.graph import static
from zrt.graph.array_methods import implements
from zrt.graph.arrays import sizes
from zrt.graph.arrays.checks import checked
from zrt.graph.arrays.elementwise import full
from zrt.graph.arrays.joining import concatenate
from zrt.graph.arrays.promotion import probe
from zrt.graph.arrays.shaping import roll, swapaxes
from zrt.graph.arrays.ufuncs import join
from zrt.graph.graph import Tensor
from zrt.graph.nodes import as_tensor, build, cast

# The power of the length by which a forward transform is scaled.
_SCALING = {None: 0, "backward": 0, "ortho": -0.5, "forward": -1}


def _resized(x: Tensor, count: Any) -> Tensor:
    """The last axis cut, or padded with zeros."""
    x = x[..., :count]
    missing = count - sizes.length(x, -1)
    if isinstance(missing, int) and not missing:
        return x
    return concatenate([x, full(sizes.shape(x)[:-1] + (missing,), 0, x.dtype)], -1)  # noqa: RUF005


def _default_length(op: str, x: Tensor, axis: int) -> Any:
    length = sizes.length(x, axis)
    return 2 * (length - 1) if op == "IRFFT" else length


def _transform(op: str, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Tensor:
    if norm not in _SCALING:
        raise InvalidArgumentError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}.")
    x = swapaxes(a, axis, -1)
    result_type = probe(getattr(np.fft, op.lower()), x, n=2)
    complex_type = probe(np.fft.fft, x)
    real_type = np.finfo(complex_type).dtype
    x = cast(x, real_type if op == "RFFT" else complex_type)
    is_given = n is not None
    n = _default_length(op, x, -1) if n is None else n
    n = n if isinstance(n, Tensor) else operator.index(n)
    x = checked(x, n >= 1, "A transform needs at least one data point.", x)
    if is_given:
        x = _resized(x, n // 2 + 1 if op == "IRFFT" else n)
    produced = n // 2 + 1 if op == "RFFT" else n
    dims = static.splice(x._dims, -1, produced if isinstance(produced, int) else None)
    if op in ("FFT", "IFFT"):
        x = build(op, x, dims=dims)
    else:
        length = cast(sizes.vector(n), INT32)
        x = build(op, x, length, dims=dims, Treal=real_type, Tcomplex=complex_type)
    if power := _SCALING[norm]:
        scale = (n * 1.0) ** (-power if op[0] == "I" else power)
        # A complex product would turn the other part of an infinity into NaN.
        x = x * scale if op == "IRFFT" else join(x.real * scale, x.imag * scale)
    return swapaxes(cast(x, result_type), axis, -1)


def _transform_axes(op: str, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Tensor:
    """`op` on the last of the axes, and the complex transform on the others."""
    x = as_tensor(a)
    if axes is None:
        axes = range(-len(sizes.known_dims(x) if s is None else s), 0)
    axes = [static.axis_in(x._dims, axis) for axis in axes]
    if not axes and op in ("FFT", "IFFT") and not s:
        return x
    ops = [*["IFFT" if op[0] == "I" else "FFT"] * (len(axes) - 1), op]
    if s is None:  # only a repeated axis can have changed its length by the time of its step
        is_repeated = len(set(axes)) < len(axes)
        s = [
            _default_length(o, x, i) if is_repeated else None
            for o, i in zip(ops, axes, strict=True)
        ]
    counts = [
        sizes.length(x, axis) if isinstance(count, int) and count == -1 else count
        for count, axis in zip(s, axes, strict=True)
    ]
    steps = list(zip(ops, counts, axes, strict=True))[:: 1 if op == "IRFFT" else -1]
    for step, count, axis in steps:
        x = _transform(step, x, count, axis, norm)
    return x


def _transform_planes(
    op: str, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None
) -> Tensor:
    return _transform_axes(op, a, s, axes, norm)


def _shift(direction: int, x: Any, axes: Any = None) -> Tensor:
    tensor = as_tensor(x)
    if axes is None:
        axes = range(len(sizes.known_dims(tensor)))
    listed = np.ravel(axes).tolist()
    return roll(tensor, [direction * (sizes.length(tensor, axis) // 2) for axis in listed], listed)


for _op in ("FFT", "IFFT", "RFFT", "IRFFT"):
    for _suffix, _builder in {"": _transform, "2": _transform_planes, "n": _transform_axes}.items():
        implements(getattr(np.fft, _op.lower() + _suffix))(functools.partial(_builder, _op))
implements(np.fft.fftshift)(functools.partial(_shift, 1))
implements(np.fft.ifftshift)(functools.partial(_shift, -1))
