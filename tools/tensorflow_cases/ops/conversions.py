"""Quantizing, serializing, scripts and summaries."""

import itertools

import numpy as np

from tools.tensorflow_cases.encoding import Call
from zrt.framework.dtypes import BFLOAT16, BY_NAME


def _quantization():
    values = [[-2.5, -1.0, -0.3, 0.0], [0.25, 1.5, 2.999, 7.0]]
    modes = ["MIN_COMBINED", "MIN_FIRST", "SCALED"]
    for name, mode in itertools.product(["qint8", "quint8", "qint16", "quint16"], modes):
        dtype = BY_NAME[name]
        limits = np.iinfo(dtype[0])
        levels = np.array([[limits.min, 1], [77, limits.max]], dtype[0]).view(dtype)
        yield Call("QuantizeV2", values, -1.0, 3.0, T=dtype, mode=mode)
        yield Call("Dequantize", levels, -1.0, 3.0, mode=mode)
        if dtype.itemsize == 1:
            attrs = {"mode": mode, "axis": 0, "narrow_range": True}
            yield Call("QuantizeV2", values, [-2.0, 1.0], [0.5, 5.0], T=dtype, **attrs)
            yield Call("Dequantize", levels, [-2.0, 0.0], [1.0, 5.0], **attrs)
    qint8 = BY_NAME["qint8"]
    for mode in ("SCALED", "MIN_COMBINED"):
        attrs = {"T": qint8, "mode": mode, "round_mode": "HALF_TO_EVEN"}
        yield Call("QuantizeV2", [-1.5, 0.5, 2.5], -128.0, 127.0, **attrs)
    yield Call("QuantizeV2", 0.004, 0.0, 0.0, T=qint8)
    yield Call("QuantizeV2", [1.0], 2.0, 1.0, T=qint8)
    yield Call("Dequantize", np.int8([-5, 90]).view(qint8), 0.0, 6.0, dtype=BFLOAT16)
    yield Call("Dequantize", np.int32([-5, 2**30]).view(BY_NAME["qint32"]), -1.0, 1.0)
    yield Call("QuantizeAndDequantizeV4Grad", values, values, -1.0, 2.0)
    yield Call("QuantizeAndDequantizeV4Grad", values, values, [-1.0, 1.0], [0.0, 3.0], axis=0)


def _serialization():
    indices, shape = np.int64([[0, 1], [2, 0], [2, 2]]), np.int64([4, 3])
    for values in ([1.5, 2.5, 3.5], [b"a", b"", b"x" * 130]):
        yield Call("SerializeSparse", indices, values, shape)
        yield Call("SerializeManySparse", indices, values, shape)
        yield Call("SerializeTensor", values)
    yield Call("SerializeManySparse", indices, [1, 2, 3], np.int64([2, 3]))
    yield Call("SerializeManySparse", indices[::-1], [1, 2, 3], shape)
    yield Call("DeserializeSparse", [b"", b"", b""], dtype=np.int32)


def _gradients_of_segments():
    grad = np.arange(8, dtype=np.float32).reshape(4, 2)
    for kind in ("Sum", "Mean", "SqrtN"):
        op = f"SparseSegment{kind}GradV2"
        yield Call(op, grad, np.int64([7, 2, 7, 0, 2]), [0, 0, 1, 3, 3], 9)
        yield Call(op, grad.astype(np.float16), [1, 1], [2, 2], 2)
        yield Call(op, grad, np.int32([]), np.int32([]), 3)
        yield Call(op, grad, [3], [0], 3)
        yield Call(op, grad, [0], [4], 3)


def cases():
    yield from _quantization()
    yield from _serialization()
    yield from _gradients_of_segments()
    yield Call("UnicodeScript", [*map(ord, "a1Ж中ひאก😀"), -1, 0, 0x378, 0x10FFFF, 0x110000])
    yield Call("UnicodeScript", 0x3B1)
    yield Call("AudioSummaryV2", b"clip", [[0.0, 0.5, -2.0], [1.0, 0.1, 0.2]], 8000.0)
    yield Call("AudioSummaryV2", b"clip", [[[0.0, 0.5]]], 44100.0, max_outputs=1)
    true_classes = np.int64([[1, 2], [0, 4], [3, 3]])
    yield Call("ComputeAccidentalHits", true_classes, np.int64([3, 1, 9, 3]), num_true=2)
    yield Call("ComputeAccidentalHits", true_classes, np.int64([]), num_true=2)
    yield Call("AllCandidateSampler", true_classes, num_true=2, num_sampled=5, unique=True)
