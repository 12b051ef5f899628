"""Empty, special and invalid inputs, across the families of kernels."""

import numpy as np

from tools.tensorflow_cases.encoding import Call

NO_WEIGHTS = np.float32([])


def _sparse(indices, values, shape):
    return np.int64(indices), values, np.int64(shape)


def _counting():
    for indices in ([[0, 1], [1, 0]], [[0, -1], [1, 0]], [[-1, 0], [1, 0]], [[0, 2], [1, 0]]):
        sparse = _sparse(indices, [1, 2], [2, 2])
        yield Call("SparseBincount", *sparse, 3, NO_WEIGHTS)
        yield Call("SparseCountSparseOutput", *sparse, NO_WEIGHTS, binary_output=False)
    yield Call("SparseBincount", *_sparse([[-1]], [1], [2]), 3, NO_WEIGHTS)
    yield Call("DenseCountSparseOutput", 3, NO_WEIGHTS, binary_output=False)
    yield Call("DenseCountSparseOutput", [3], NO_WEIGHTS, binary_output=False, minlength=-2)


def _arrays():
    for op in ("InplaceUpdate", "InplaceAdd", "InplaceSub"):
        yield Call(op, np.ones((0, 2), "f4"), [0], [[1.0, 2.0]])
        yield Call(op, np.ones((3, 0), "f4"), [1], np.ones((1, 0), "f4"))
        yield Call(op, np.ones((3, 2), "f4"), np.int32([]), np.ones((0, 2), "f4"))
        yield Call(op, np.ones((3, 2), "f4"), [-1, 3], [[1.0, 2.0], [3.0, 4.0]])
        yield Call(op, np.ones((3, 2), "f4"), np.int32([]), np.ones((0, 3), "f4"))
    yield Call("TensorScatterAdd", [[1.0, 2.0]], np.ones((0, 1), "i4"), np.ones((0, 3), "f4"))
    yield Call("ScatterNd", np.ones((0, 1), "i4"), np.ones((0, 3, 1), "f4"), [3, 3])
    yield Call("TopKV2", [[np.nan, np.nan]], 1)
    yield Call("TopKV2", [np.nan, 1.0, 3.0, 2.0], 3)
    yield Call("TopKV2", [0.0, -0.0, 1.0, 0.0], 3)
    pixels, ones = np.float32([1, np.nan, 3]).reshape(1, 1, 3, 1), [1, 1, 1, 1]
    yield Call("Dilation2D", pixels, [[[5.0], [0.0]]], strides=ones, rates=ones, padding="VALID")
    yield Call("MaxPool", pixels, ksize=ones, strides=ones, padding="EXPLICIT")
    yield Call("LinSpace", 1.0, np.inf, 3)
    yield Call("MatrixDeterminant", [[[np.nan, 0.0], [0.0, 1.0]], [[2.0, 0.0], [0.0, 1.0]]])
    yield Call("MatrixDiagV2", np.ones((0, 3), "f4"), [0, 1], -1, -1, 0.0)
    yield Call("DynamicPartition", np.float32([]), np.int32([]), num_partitions=0)
    x, weights, unit = np.ones((1, 1), "f4"), np.ones((2, 4), "f4"), np.ones(1, "f4")
    for peephole in (unit, x):
        yield Call("LSTMBlockCell", x, x, x, weights, peephole, unit, unit, weights[0])


def _sparse_layout():
    indices = np.int64([[0, 0], [2, 1]])
    yield Call("SparseReshape", indices, np.int64([3]), np.int64([-1]))
    yield Call("SparseReshape", indices, np.int64([3, 0]), np.int64([-1]))
    yield Call("SparseSplit", np.int64(1), *_sparse([[-1, 0]], [1], [2, 2]), num_split=2)
    yield Call("SparseReduceSum", *_sparse(indices, [1, 2], [3, 3]), [[1]])
    ragged = [1, 2], 0, (np.int64([0, 2]),)
    yield Call("RaggedTensorToTensor", -2, *ragged, row_partition_types=["ROW_SPLITS"])


def _text():
    for char in (-1, 0x3F, 0x10FFFF, 0x110000):
        attrs = {"input_encoding": "UTF-8", "replacement_char": char}
        yield Call("UnicodeDecode", [b"a\xff"], **attrs)
        yield Call("UnicodeTranscode", [b"a\xff"], output_encoding="UTF-8", **attrs)
        yield Call("UnicodeEncode", [-1], [0, 1], output_encoding="UTF-8", replacement_char=char)
    shown = [1 / 3, b'a"\n', np.arange(8).reshape(2, 2, 2), np.arange(7), [1e10, 1e-7, np.nan]]
    for value in (*shown, *map(np.zeros, [0, (0, 2), (2, 0), (2, 0, 2)])):
        for summarize in (-1, 0, 1):
            yield Call("StringFormat", (value,), template="<%s>", summarize=summarize)
    yield Call("StringFormat", (1, 2), template="abc", placeholder="")
    yield Call("StringFormat", (1,), template="%s %s")
    yield Call("StringSplitV2", [b"a<>b", b""], b"<>", maxsplit=0)
    padding = {"separator": " ", "left_pad": "<", "right_pad": ">", "pad_width": -1}
    for data, splits, widths in [
        ([[b"a"]], [0, 1], [2]),
        (np.array([], object), [0, 2], [2]),
        (np.array([], object), [0, 0], [2]),
        ([b"a"], [0, 1], []),
    ]:
        attrs = {"ngram_widths": widths, "preserve_short_sequences": True, **padding}
        yield Call("StringNGrams", data, splits, **attrs)


def cases():
    for family in (_counting, _arrays, _sparse_layout, _text):
        yield from family()
