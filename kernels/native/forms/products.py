"""Native forms of matrix products and einsum."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from zrt.framework.graph import Node
from zrt.kernels.native.fusions import attention
from zrt.kernels.native.rules import rule
from zrt.kernels.native.terms import (
    CONSTANT,
    ITEM,
    Tensor,
    Term,
    apply,
    broadcast_shapes,
    item_of,
    require,
    reshape,
)

_OPERAND = r"([a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*)"
_EQUATION = f"{_OPERAND},{_OPERAND}->{_OPERAND}"


def _product(a: Term, b: Term) -> Term:
    require(a.shape[-1] == b.shape[-2], "bad shapes")
    if a.op == ITEM and b.op == CONSTANT and len(b.shape) == 2:
        return item_of(_product(a.value, b))  # one large product, before the scan
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return attention(a, b) or apply("MatMul", a, b, shape=shape)


def _matrices(x: Tensor, transposed: bool) -> Term:
    require(x.rank >= 2, "bad shapes")
    return x.arranged([*range(x.rank - 2), x.rank - 1, x.rank - 2] if transposed else None)


@rule("MatMul")
def mat_mul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    require(a.rank == b.rank == 2, "bad shapes")
    left, right = _matrices(a, node.attrs["transpose_a"]), _matrices(b, node.attrs["transpose_b"])
    return Tensor.of(_product(left, right))


@rule(
    "BatchMatMul",
    "BatchMatMulV2",
    "BatchMatMulV3",
    refusal=lambda node: (
        "it converts its operands"
        if {node.attrs.get(key, node.types[0]) for key in ("Ta", "Tb")} != {node.types[0]}
        else None
    ),
)
def batch_mat_mul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    require(node.op != "BatchMatMul" or a.shape[:-2] == b.shape[:-2], "bad shapes")
    return Tensor.of(_product(_matrices(a, node.attrs["adj_x"]), _matrices(b, node.attrs["adj_y"])))


def _not_a_product(node: Node) -> str | None:
    """Each label must be in two or three of the terms, and once in each."""
    match = re.fullmatch(_EQUATION, node.attrs["equation"])
    terms = [text.replace("...", ".") for text in match.groups()] if match else []
    is_product = len(node.inputs) == 2 and all(
        term.count(label) == 1 and "".join(terms).count(label) > 1
        for term in terms
        for label in term
    )
    return None if terms and is_product else "its equation is not a product of two tensors"


def _labels(text: str, unnamed: int) -> list[str]:
    before, ellipsis, after = text.partition("...")
    require(unnamed >= 0, "bad shapes")
    return [*before, *map(str, range(-unnamed if ellipsis else 0, 0)), *after]


def _grouped(x: Tensor, labels: list[str], groups: Sequence[list[str]]) -> Term:
    """One axis for each group of labels."""
    term = x.arranged([labels.index(label) for group in groups for label in group])
    if all(len(group) == 1 for group in groups):
        return term
    return reshape(term, [math.prod(x.shape[labels.index(n)] for n in group) for group in groups])


@rule("Einsum", refusal=_not_a_product)
def einsum(node: Node, a: Tensor, b: Tensor) -> Tensor:
    texts = re.split(",|->", node.attrs["equation"])
    unnamed = [
        x.rank - len(text.replace("...", "")) for x, text in zip((a, b), texts, strict=False)
    ]
    left, right, output = map(_labels, texts, [*unnamed, max(unnamed)])
    require((len(left), len(right)) == (a.rank, b.rank), "bad shapes")
    require("..." in texts[2] or not any(unnamed), "the output lacks the ellipsis")
    sizes = dict(zip(left, a.shape, strict=True))
    for label, size in zip(right, b.shape, strict=True):
        require(sizes.setdefault(label, size) == size, "the sizes of a label differ")
    batch = [label for label in output if label in left and label in right]
    rows = [label for label in left if label not in right]
    inner = [label for label in left if label not in output]
    columns = [label for label in right if label not in left]
    stacks = [[label] for label in batch]
    product = _product(
        _grouped(a, left, [*stacks, rows, inner]), _grouped(b, right, [*stacks, inner, columns])
    )
    labels = batch + rows + columns
    if not len(rows) == len(columns) == 1:
        product = reshape(product, [sizes[label] for label in labels])
    return Tensor.of(product, list(map(output.index, labels)))
