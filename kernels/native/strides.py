"""Not computing the pixels that every user skips.

A residual network shrinks its images with strided 1 x 1 convolutions, which read one pixel in four.
The stride moves back to the last convolution that looks at neighbors.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from zrt.kernels.native.terms import CONSTANT, Dims, Term, apply, in_order

_UNSTRIDED = (1, 1)
_MAX_DEPTH = 8


def stride_early(results: Sequence[Term]) -> None:
    """Changes the strided convolutions among the terms, in place."""
    users: defaultdict[Term, list[Term]] = defaultdict(list)
    for term in in_order(results):
        for source in term.inputs:
            users[source].append(term)
    for result in results:
        users[result].append(result)
    for source, readers in list(users.items()):
        if source.op not in ("Add", "Relu") or not all(map(_is_pointwise, readers)):
            continue
        strides, *others = {reader.attrs["strides"] for reader in readers}
        if strides != _UNSTRIDED and not others and all(r.inputs[0] is source for r in readers):
            sampled = _sampled(source, strides, users, _MAX_DEPTH)
            for reader in readers:
                reader.inputs = (sampled, *reader.inputs[1:])
                reader.attrs = {**reader.attrs, "strides": _UNSTRIDED}


def _is_pointwise(term: Term) -> bool:
    attrs = term.attrs
    return term.op == "Conv" and attrs["kernel_shape"] == (1, 1) and not any(attrs.get("pads", ()))


def _sampled(term: Term, strides: Dims, users: Mapping[Term, list[Term]], depth: int) -> Term:
    """The pixels of `term` that are `strides` apart."""
    rows, columns = (-(-size // n) for size, n in zip(term.shape[2:], strides, strict=True))
    shape = (*term.shape[:2], rows, columns)
    if depth == _MAX_DEPTH or (depth and len(users.get(term, ())) == 1):
        is_plain = term.op == "Conv" and term.attrs["strides"] == _UNSTRIDED
        if is_plain and not _is_pointwise(term):
            return replace(term, shape=shape, attrs={**term.attrs, "strides": strides})
        is_sum = term.op == "Add" and all(
            source.shape == term.shape and source.op != CONSTANT for source in term.inputs
        )
        if is_plain or is_sum or term.op == "Relu":
            count = 2 if is_sum else 1
            sources = [_sampled(t, strides, users, depth - 1) for t in term.inputs[:count]]
            return replace(term, shape=shape, inputs=(*sources, *term.inputs[count:]))
    # The mean of one pixel is that pixel, even a NaN, and a pool keeps the blocked layout.
    return apply("AveragePool", term, shape=shape, kernel_shape=(1, 1), strides=strides)
