"""Random calls of every supported numpy function, many of them with empty or mismatched inputs.

In a template, x, y and z are arrays that become tensors, v is such a vector and m such a stack of
square matrices. The other letters are Python values: see `draw`.
"""

import random
import re
from typing import NamedTuple

import numpy as np

from tests.graph.cases import UFUNCS
from tests.graph.comparing import KNOWLEDGE

_REDUCTIONS = """
    sum prod mean var std min max amin amax ptp all any count_nonzero median average nansum nanprod
    nanmean nanmin nanmax
"""
_ALONG_AXIS = "argmin argmax cumsum cumprod sort flip squeeze expand_dims"
_UNARY = """
    real imag angle nan_to_num copy zeros_like ones_like ravel transpose matrix_transpose squeeze
    atleast_1d atleast_2d flipud fliplr nonzero flatnonzero argwhere where unique sort diag diagonal
    trace tril triu diff ndim size iscomplexobj isrealobj round around linalg.norm
    fft.fftshift fft.ifftshift
"""
_BINARY = """
    isclose allclose array_equal broadcast_arrays matmul dot vdot inner outer tensordot append
    full_like searchsorted
"""
_OTHERS = """
    np.astype(x, 'f4'); np.empty_like(x).size; np.result_type(x, y).char; np.reshape(y, np.shape(x))
    np.where(x, y, z); np.clip(x, y, z); np.clip(x, n, None); np.round(x, n); x ** y; x ** n
    np.zeros_like(x, shape=s); np.full_like(x, n, shape=s); np.size(x, i)
    np.max(x, a, initial=n); np.min(x, initial=n, keepdims=k); np.var(x, a, ddof=n)
    np.average(x, weights=y); np.average(x, i, v); np.average(x, a, y, keepdims=k)
    np.argmax(x, o, keepdims=k); np.argsort(x, o, stable=True)
    np.add.reduce(x, a); np.multiply.reduce(x); np.maximum.reduce(x, a); np.minimum.reduce(x)
    np.logical_and.reduce(x); np.logical_or.reduce(x, a); np.add.accumulate(x, o)
    np.multiply.accumulate(x)
    np.reshape(x, s); x.reshape(y.shape); x.reshape(y.size, -1); np.transpose(x, t)
    np.swapaxes(x, i, j); np.moveaxis(x, i, j); np.broadcast_to(x, s); np.broadcast_to(x, y.shape)
    np.roll(x, n, a); np.roll(x, t, i); np.tile(x, s); np.tile(x, n); np.tile(x, y.size - 1)
    np.repeat(x, n, o); np.repeat(x, I, o); np.repeat(x, list(s), o)
    np.pad(x, n); np.pad(x, s, constant_values=2); np.pad(x, n, mode); np.pad(x, (0, 1), mode)
    np.concatenate([x, y], o); np.concatenate([x], i); np.stack([x, y], i); np.stack([x], i)
    np.hstack([x, y]); np.vstack([x, y]); np.column_stack([x, y]); np.append(x, y, o)
    np.concatenate([x, y], dtype='i4'); np.stack([x, y], dtype='f4')
    np.split(x, n, i); np.split(x, t, i); np.array_split(x, n, i); np.diff(x, n, i)
    x[i]; x[i, j]; x[i:j]; x[::n]; x[..., i]; x[None, i:, ...]; x[I]; x[:, I]; x[I, J]; x[i, I]
    x[I, i:, J]; x[B]; x[:, B]; x[B, i]; x[..., B]; x[B, I]; x[y]; x[list(t)]; x[y.size - 1]
    x[y.size:]; x[::y.size]; x[x > 0].max(); np.atleast_1d(x).copy().__iadd__(y)
    np.take(x, I, o); np.take(x, i, o); np.take(x, y); np.take_along_axis(x, I, o)
    np.searchsorted(np.sort(v), y, 'right')
    np.tensordot(x, y, n); np.tensordot(x, y, (i, j)); np.tensordot(x, y, (t, t)); m @ x; v @ x
    np.einsum('ij,jk', x, y); np.einsum('...i,...i', x, y); np.einsum('ii', x)
    np.einsum('i,i,i->i', v, x, y); np.einsum('i...->...', x); np.einsum('...i->i', x)
    np.einsum('ij,ij->j', x, y); np.einsum('ij->ii', x)
    np.diag(x, n); np.diagonal(x, n, i, j); np.trace(x, n, i, j); np.tril(x, n); np.triu(x, n)
    np.linalg.norm(x, p, a, k); np.linalg.norm(x, p); np.linalg.norm(v, p)
    np.linalg.inv(x); np.linalg.det(x); np.linalg.cholesky(x); np.linalg.solve(x, y)
    np.linalg.inv(m); np.linalg.det(m); np.linalg.cholesky(m); np.linalg.solve(m, y)
    np.reciprocal(x, dtype=np.result_type(x.dtype, 1.0))
    np.linalg.solve(m, v); np.fft.fftshift(x, a); np.fft.ifftshift(x, a)
"""
_UFUNCS = [name for name in UFUNCS if name != "reciprocal"]  # 1 // 0 depends on the processor
_PAD_MODES = ["constant", "edge", "wrap", "reflect", "symmetric"]
_TRANSFORMS = ["fft", "ifft", "rfft", "irfft"]

TEMPLATES = [
    *(f"np.{name}(x, a, keepdims=k)" for name in _REDUCTIONS.split()),
    *(f"np.{name}(x, a)" for name in _ALONG_AXIS.split()),
    *(f"np.{name}(x)" for name in _UNARY.split()),
    *(f"np.{name}(x, y)" for name in _BINARY.split()),
    *(f"np.{name}({'x' if getattr(np, name).nin == 1 else 'x, y'})" for name in _UFUNCS),
    *(f"np.fft.{name}{suffix}(x)" for name in _TRANSFORMS for suffix in ("", "2", "n")),
    *(f"np.fft.{name}(x, n, i, norm)" for name in _TRANSFORMS),
    *(f"np.fft.{name}n(x, s, t)" for name in _TRANSFORMS),
    *(text.strip() for line in _OTHERS.strip().splitlines() for text in line.split(";")),
]


class Call(NamedTuple):
    template: str
    arrays: dict
    values: dict
    knowledge: dict  # by array: a key of KNOWLEDGE

    def __call__(self, *operands):
        names = dict(zip(self.arrays, operands, strict=True))
        return eval(self.template, {"np": np, **self.values, **names})

    def __str__(self):
        arrays = [
            f"{name}={array.dtype}{array.shape} {array.tolist()} knowing {self.knowledge[name]}"
            for name, array in self.arrays.items()
        ]
        return f"{self.template} with {self.values} {arrays}"


def draw(template, seed):
    rng = random.Random(f"{template} {seed}")
    base = tuple(
        rng.choice([0, 1, 1, 2, 2, 3, 3]) for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 3]))
    )

    def shape():
        """Often the first array's shape or a near miss, since unrelated ones seldom get far."""
        other = tuple(rng.randrange(4) for _ in range(rng.randrange(4)))
        changed = tuple(rng.choice([size, size, 1, rng.randrange(4)]) for size in base)
        return rng.choice([base, base, base[::-1], base[1:], base[:1], changed, changed, other])

    def array(dims, codes="?blllfddddD", choices=(-2, -1, 0, 1, 1, 2, 3)):
        dtype = np.dtype(rng.choice(codes))
        if dtype.kind == "f" and "linalg" not in template and rng.random() < 0.2:
            choices = (*choices, np.nan, np.inf)
        values = [rng.choice(choices) for _ in range(np.prod(dims, dtype=int))]
        return np.array(values).reshape(dims).astype(dtype)

    def axis():
        return rng.choice([0, 0, -1, -1, 1, 1, -2, 2, -3, 3])

    side = rng.choice([*base[:2], 2])
    arrays = {
        "x": lambda: array(base),
        "y": lambda: array(shape()),
        "z": lambda: array(shape()),
        "v": lambda: array((rng.choice([*base, 1, 2]),)),
        "m": lambda: array((*base[2:], side, side)) + rng.choice([0, 8]) * np.eye(side, dtype="i1"),
        "I": lambda: array(shape(), "lli", (0, 0, 0, 1, 1, -1, -1, 2, -4)),
        "J": lambda: array(shape(), "l", (0, 0, -1, 1)),
        "B": lambda: array(shape(), "?", (0, 1)),
    }
    values = {
        "i": axis,
        "j": axis,
        "o": lambda: rng.choice([None, axis(), axis()]),
        "a": lambda: rng.choice([None, None, axis(), axis(), axis(), (axis(), axis()), ()]),
        "t": lambda: rng.choice([(0,), (0, 1), (1, 0), (-1, 0, 1), (axis(), axis()), ()]),
        "s": lambda: rng.choice([shape(), shape(), (-1, *shape()[1:])]),
        "n": lambda: rng.choice([-2, -1, 0, 1, 1, 2, 2, 3]),
        "k": lambda: rng.random() < 0.5,
        "p": lambda: rng.choice([None, "fro", 0, 1, 2, 3, -1, np.inf, -np.inf]),
        "mode": lambda: rng.choice(_PAD_MODES),
        "norm": lambda: rng.choice([None, "ortho", "forward"]),
    }
    used = set(re.findall(r"(?<![\w.])\w+\b(?![(=])", re.sub(r"'.*?'", "", template)))
    drawn = {name: make() for name, make in arrays.items() if name in used}
    level = rng.choice([*KNOWLEDGE, None])
    return Call(
        template,
        drawn,
        {name: make() for name, make in values.items() if name in used},
        {name: level or rng.choice(list(KNOWLEDGE)) for name in drawn},
    )
