"""Running one op, and slow but plain definitions to compare with."""

import numpy as np

from zrt.framework.graph import Node
from zrt.kernels import OPS
from zrt.kernels.invoke import invoke


def run(op, *inputs, **attrs):
    arrays = [np.asarray(value).view() for value in inputs]
    for array in arrays:
        array.flags.writeable = False
    attrs = OPS[op].complete(attrs, [array.dtype for array in arrays])
    outputs = invoke(Node("n", op, attrs=attrs), arrays)
    assert tuple(output.dtype for output in outputs) == OPS[op].output_types(attrs)
    return outputs[0] if len(outputs) == 1 else outputs


def noise(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int32)


def floats(*values):
    return np.array(values, np.float32)


def windows(images, sizes, strides, dilations, pads, fill):
    """[batch, *outputs, channels, *window]"""
    padded = np.pad(images, [(0, 0), *pads, (0, 0)], constant_values=fill)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, range(1, images.ndim - 1))
    return view[tuple(slice(None, None, step) for step in (1, *strides, 1, *dilations))]


def convolution(images, filters, strides, dilations, pads):
    *sizes, depth, outputs = filters.shape
    groups = images.shape[-1] // depth
    view = windows(images, sizes, strides, dilations, pads, 0)
    pixels = view.shape[: images.ndim - 1]
    view = view.reshape(*pixels, groups, depth, -1)
    filters = filters.reshape(-1, depth, groups, outputs // groups)
    return np.einsum("...gdt,tdgo->...go", view, filters).reshape(*pixels, outputs)


def assert_gradient(function, point, upstream, gradient):
    """`gradient` predicts how `sum(function * upstream)` changes along a random direction."""
    step = noise(*point.shape, seed=9) * (1e-6 if point.dtype == np.float64 else 2e-3)
    ahead, behind = (function((point + sign * step).astype(point.dtype)) for sign in (1, -1))
    change = np.sum((ahead - behind) * upstream, dtype=np.float64) / 2
    tolerance = 1e-5 if point.dtype == np.float64 else 1e-2
    np.testing.assert_allclose(np.sum(gradient * step), change, rtol=tolerance, atol=1e-12)
