"""CTC and edit distances."""

import itertools

import numpy as np

from tools.tensorflow_cases.encoding import Call


def _sparse(rows, dtype=np.int32):
    indices = [(i, j) for i, row in enumerate(rows) for j in range(len(row))]
    values = np.array([item for row in rows for item in row], dtype)
    return np.int64(indices).reshape(-1, 2), values, np.int64([len(rows), max(map(len, rows))])


def _ctc():
    logits = np.random.default_rng(0).normal(size=(6, 3, 4)).round(2).astype(np.float32)
    labels = _sparse([[0, 0, 2], [1, 3], [2, 2, 1]])[:2]
    for collapse, merge in itertools.product([False, True], repeat=2):
        attrs = {"preprocess_collapse_repeated": collapse, "ctc_merge_repeated": merge}
        yield Call("CTCLoss", logits, *labels, [6, 4, 3], **attrs)
    for ignores in (False, True):
        attrs = {"ignore_longer_outputs_than_inputs": ignores}
        yield Call("CTCLoss", logits, *labels, [5, 0, 2], **attrs)
    for rows in ([[0], [], [1]], [[0], [3, 1], [1]], [[0], [-1], [1]], [[3], [3], [3]]):
        yield Call("CTCLoss", logits, *_sparse(rows)[:2], [6, 6, 6])
    for merge in (False, True):
        for blank in (-1, 0):
            yield Call(
                "CTCGreedyDecoder", logits, [6, 0, 4], merge_repeated=merge, blank_index=blank
            )
        for width, paths in [(1, 1), (3, 2), (50, 4), (2, 3)]:
            attrs = {"beam_width": width, "top_paths": paths, "merge_repeated": merge}
            yield Call("CTCBeamSearchDecoder", logits, [6, 5, 2], **attrs)
    yield Call("CTCGreedyDecoder", logits, [7, 1, 1])
    yield Call("CTCBeamSearchDecoder", logits, [6, 0, 2], beam_width=4, top_paths=2)


def _edit_distances():
    hypothesis = _sparse([b"kitten", b"", b"abc", b"", b"same"])
    truth = _sparse([b"sitting", b"xy", b"", b"", b"same", b"z"])
    words = _sparse([[b"the", b"cat", b"sat"]], object), _sparse([[b"a", b"cat"]], object)
    cube = np.int64([[0, 0, 0], [1, 1, 0], [1, 1, 1]]), [1, 2, 3], np.int64([2, 2, 2])
    for normalize in (False, True):
        yield Call("EditDistance", *hypothesis, *truth, normalize=normalize)
        yield Call("EditDistance", *words[0], *words[1], normalize=normalize)
        yield Call("EditDistance", *cube, cube[0], [1, 3, 2], cube[2], normalize=normalize)
    yield Call("EditDistance", *cube, *truth)


def cases():
    yield from _ctc()
    yield from _edit_distances()
