"""numpy expressions, and the arrays to try them on."""

import itertools

import numpy as np

from tests.graph.comparing import DTYPES, on_arrays

_UFUNC_NAMES = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or
    bitwise_xor cbrt ceil conjugate copysign cos cosh deg2rad degrees divide divmod equal exp exp2
    expm1 fabs float_power floor floor_divide fmax fmin fmod greater greater_equal heaviside hypot
    invert isfinite isinf isnan left_shift less less_equal log log10 log1p log2 logaddexp
    logaddexp2 logical_and logical_not logical_or logical_xor maximum minimum modf multiply
    negative not_equal positive power rad2deg radians reciprocal remainder right_shift rint sign
    signbit sin sinh sqrt square subtract tan tanh trunc
"""
UFUNCS = _UFUNC_NAMES.split()
ORDERING = {"fmax", "fmin", "greater", "greater_equal", "less", "less_equal", "maximum", "minimum"}


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "c":
        return np.array([0.5 + 0.25j, -1.5 + 2j, 3 - 1j], dtype)
    if dtype.kind == "f":
        return np.array([0, -0.0, 0.1, 1, -1, 2.5, -3.5, 8, 1000, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, limits.bits, limits.max, limits.min, -1, -7]
    return np.array([value for value in values if value >= limits.min], dtype)


def ufunc_cases(name):
    ufunc = getattr(np, name)
    for dtype in DTYPES:
        x = edge_values(dtype)
        arrays = [x] if ufunc.nin == 1 else [x[:, None], x]
        if name == "power" and dtype.kind == "i":
            arrays[1] = x[x >= 0]
        if name == "reciprocal" and dtype.kind in "biu":  # numpy's 1 / 0 depends on the processor
            arrays = [x[x != 0]]
        if numpy_takes(ufunc, arrays) and not (name in ORDERING and dtype.kind == "c"):
            yield f"{name} of {dtype}", ufunc, arrays, "nothing"


def numpy_takes(function, arrays):
    try:
        on_arrays(function, arrays)
    except (TypeError, OverflowError):
        return False
    return True


W = np.arange(20, dtype=np.int8).reshape(4, 5) % 3
PICKS = np.array([[1, -1], [0, 0]])

# Each is given an array of shape (2, 3, 4).
ANY_RANK = """
    x.sum(); x.sum(0); x.sum((0, -1), keepdims=True); x.sum(keepdims=True); x.sum(())
    x.sum(dtype=np.complex128); x[:, :1].prod(1); np.add.reduce(x); x.mean(); x.mean(-2)
    x.var(1); x.std((0, 2), ddof=1, keepdims=True); x.all(1); np.any(x); np.count_nonzero(x, 0)
    x.cumsum(); x.cumsum(-2); x.cumprod(0); np.nansum(x, 1); np.nanmean(x, 1); np.average(x, 1)
    np.linalg.norm(x); np.linalg.norm(x, axis=-1, keepdims=True); np.linalg.norm(x, 1, 0)
    np.linalg.norm(x, np.inf, 1); np.linalg.norm(x, 3, 1); np.average(x, weights=abs(x) + 1)
    x.reshape(4, -1); x.reshape((x.shape[0], -1)); x.reshape(x.shape[:-1] + (2, 2)); x.ravel()
    x.T; x.mT; x.transpose(1, -1, 0); x.swapaxes(0, -1); np.expand_dims(x, (0, -1, -2))
    x[:1].squeeze(); x[:, :1].squeeze(1); np.broadcast_to(x, (2, 2, 3, 4)); x.copy()
    np.broadcast_arrays(x[:1], x[:, :1]); np.atleast_2d(x[0, 0]); np.atleast_1d(x[0, 0, 0])
    np.flip(x); np.fliplr(x); np.roll(x, 5); np.roll(x, (1, -1), (0, 2)); np.tile(x, 2)
    np.tile(x, (2, 1, 1, 2)); x.repeat(2, 1); x.repeat([1, 0, 2], -2); np.repeat(x, 2)
    np.pad(x, [(1, 0), (0, 0), (2, 1)], constant_values=1); np.diff(x); np.diff(x, 2, 1)
    np.concatenate([x, x[:1]]); np.concatenate([x, W], None); np.stack([x, x], -1)
    np.vstack([x[0], W.T]); np.hstack([x, x]); np.hstack([x[0, 0], 1]); np.append(x, 1.5)
    np.split(x, 2, -1); np.split(x, [1, 2], 1); np.array_split(x, 3, 2)
    np.add(x[0, 0, 0], [x[0, 0, 1], 2])
    x[1]; x[-1, ::-1]; x[..., None, 1:9:2]; x[:, -2::-2, -1]; x[()]; x[...]; x[5:]; x[:10**30]
    x[x.shape[0] - 1]; x[:, : x.ndim - 1]; x[[1, -2]]; x[:, PICKS]; x[..., PICKS, :]; x[[]]
    x[PICKS, [2, 0]]; x[1, PICKS]; x[x != 0]; x[x[:, 0, 0] != 1]; x[:, [True, False, True]]
    x[True]; x.take([5, -1]); x.take(PICKS, -1); np.flatnonzero(x); np.argwhere(x)
    x @ W; W[:3, :2].T @ x; x[0, 0] @ W; x @ W[:, 0]; x[0, 0] @ x.mT; x[0, 0] @ x[1, 1]; x @ x.mT
    x @ x[0, 0]; x.dot(W); np.dot(x, x.mT); np.dot(x[0], x[0, 0]); np.dot(x, 2); np.vdot(x, x)
    np.outer(x[0], W[0]); np.einsum('...j,jk', x, W); np.einsum('ijk,kl,ml->mi', x, W, W)
    np.tril(x); np.triu(x, 1); x.diagonal(); x.diagonal(1); x[0].trace(-1)
    np.where(x, x, 1); np.where(x != 1, 0.5, 2); x.round(); np.round(x / 7, 2); np.round(x * 7, -1)
    x.real; x.imag; np.angle(x); np.nan_to_num(x / x); np.isclose(x, 1); np.allclose(x, x + 1e-12)
    np.zeros_like(x); np.ones_like(x, float); np.full_like(x, 3, shape=(x.shape[0], 2))
    x.astype(bool); x.astype(np.complex64); x / x.size; x ** 2; x ** 0.5
    x * (x.shape[0] / 4); np.fft.fft(x); np.fft.ifft(x * np.float32(1), 5, 1, 'ortho')
    np.fft.irfft(x); np.fft.fft2(x)
    np.fft.irfft2(x, (2, 5)); np.fft.fftshift(x, -2); np.where(x, x, 300)
    np.array_equal(x, x + 0); np.array_equal(x, x[::-1]); np.array_equal(x, x.ravel())
"""
ANY_RANK_REAL = """
    x.max(); x.min((0, 1)); x.max(-1, keepdims=True, initial=1); np.ptp(x, 1); np.nanmax(x / x, 0)
    x.argmax(); x.argmin(1); (x / x).argmax(-1, keepdims=True); x.argmin(keepdims=True)
    np.sort(x); np.sort(x / x, 0); np.sort(x, None); np.argsort(x, 1, stable=True); np.median(x)
    np.median(x / x, 1, keepdims=True); np.searchsorted(np.sort(x[0, 0]), x, 'right'); x.clip(1, 2)
    np.clip(x, None, 1.5); np.clip(x, -1000, 1000); np.fft.rfft(x)
    np.fft.rfft(x * np.float32(1), 7, 0, 'forward')
    np.unique(x); np.unique(x / x); np.fft.rfft2(x); x < 1000; x >= -1; x == x.shape[0]
"""
KNOWN_RANK = """
    np.moveaxis(x, 0, -1); np.pad(x, 1); np.pad(x, (4, 5), 'reflect'); np.pad(x, 5, 'symmetric')
    np.pad(x, 2, 'edge'); np.pad(x, 3, 'wrap'); np.column_stack([x[0, 0], x[1].T]); x.nonzero()
    np.where(x); x[:, PICKS, PICKS]; x[PICKS, :, 1]; x[None, 0, ..., [1, 2]]; x[:, x[0] != 0]
    np.take_along_axis(x, PICKS[:, :, None], 1); np.tensordot(x, x, ([0, 2], [0, 2]))
    np.tensordot(x, W, 1); np.inner(x, W.T); x.diagonal(-1, 2, 1); np.diag(x[0, 0], -1)
    np.diag(x[0])
    np.average(x, 1, [1, 2, 3]); np.fft.fftn(x); np.fft.ifftshift(x)
    np.linalg.det(x[..., :3]); np.linalg.inv(x[..., :3] + 20 * np.eye(3))
    np.linalg.cholesky(x @ x.mT.conj() + 300 * np.eye(3))
    np.linalg.solve(x[..., :3] + 20 * np.eye(3), x[0]); np.linalg.solve(np.eye(4) * 2, x[0, 0])
"""


def expressions(table):
    return [text.strip() for line in table.strip().splitlines() for text in line.split(";")]


def expression_cases(text):
    function = eval(f"lambda x: {text}")
    levels = ["shape", "rank"] + ["nothing"] * (text not in expressions(KNOWN_RANK))
    for dtype, knowledge in zip(map(np.dtype, "?bdLeD"), itertools.cycle(levels)):
        x = (np.arange(24).reshape(2, 3, 4) * 7 % 5).astype(dtype)
        if dtype.kind == "c":
            x += 1j * x[::-1]
        is_refused = dtype.kind == "c" and text in expressions(ANY_RANK_REAL)
        if numpy_takes(function, [x]) and not is_refused:
            yield f"{text} for {dtype}, knowing {knowledge}", function, [x], knowledge


ALL_EXPRESSIONS = expressions(ANY_RANK) + expressions(ANY_RANK_REAL) + expressions(KNOWN_RANK)
