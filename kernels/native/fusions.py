"""Recognising in a new term the layer that it completes, which then runs as one operator."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zrt.framework.dtypes import FLOAT32, Array
from zrt.kernels.native.safeguards import LONG_ROW
from zrt.kernels.native.terms import (
    CONSTANT,
    Term,
    apply,
    broadcast,
    constant,
    integers,
    inverse,
    reshape,
    transpose,
)

ATTENTION = "com.microsoft:MultiHeadAttention"

_MAX_FACTORS = 6


def fused(term: Term) -> Term:
    """`term`, or a quicker one with the same value."""
    if term.op in ("Add", "Sub", "Mul", "Div") and term.dtype == FLOAT32:
        for recognize in (_activation, _layer_norm, _folded):
            if (found := recognize(term)) is not None and found.shape == term.shape:
                return found
    return term


def _either_way(term: Term, op: str) -> Iterator[tuple[Term, Term]]:
    """The operands of a commutative operator, in both orders. Nothing for another operator."""
    if term.op == op:
        first, second = term.inputs
        yield from ((first, second), (second, first))


def _is_near(value: float | None, wanted: float) -> bool:
    return value is not None and math.isclose(value, wanted, rel_tol=3e-7)


def _factors(term: Term) -> tuple[float, list[Term]]:
    """A short product, as a number and the other factors."""
    number, factors, pending = 1.0, [], [term]
    for count, factor in enumerate(pending):
        if (value := factor.scalar()) is not None:
            number *= value
        elif count > 2 * _MAX_FACTORS:
            factors.append(factor)
        elif factor.op == "Mul":
            pending += factor.inputs
        elif factor.op == "Neg":
            number = -number
            pending += factor.inputs
        elif factor.op == "Div" and (divisor := factor.inputs[1].scalar()):
            number /= divisor
            pending.append(factor.inputs[0])
        else:
            factors.append(factor)
    return number, factors


def _is_product(term: Term, number: float, *factors: Term) -> bool:
    found, others = _factors(term)
    return _is_near(found, number) and others == list(factors)


def _added_to(term: Term, number: float) -> Term | None:
    """The `x` of `x + number`."""
    return next((x for x, y in _either_way(term, "Add") if _is_near(y.scalar(), number)), None)


# Activations


def _activation(term: Term) -> Term | None:
    number, factors = _factors(term)
    if _is_near(number, 0.5) and len(factors) == 2:
        for x, gate in (factors, factors[::-1]):
            if form := _gelu_form(x, gate):
                return apply("Gelu", x, approximate=form)
    if _is_near(number, 1 / 6) and len(factors) <= 2:
        for clip in factors:
            is_relu6 = clip.op == "Clip" and [t.scalar() for t in clip.inputs[1:]] == [0, 6]
            if is_relu6 and (shifted := _added_to(clip.inputs[0], 3)):
                hard = apply("HardSigmoid", shifted, alpha=1 / 6, beta=0.5)
                if factors == [clip]:
                    return hard
                if shifted in factors:
                    return apply("Mul", shifted, hard)
    return None


def _gelu_form(x: Term, gate: Term) -> str | None:
    """ONNX's name for the GELU that `x * gate / 2` is."""
    if gate.op == "Sub" and gate.inputs[0].scalar() == 1 and gate.inputs[1].op == "Erf":
        return "none" if _is_product(gate.inputs[1].inputs[0], -math.sqrt(0.5), x) else None
    curve = _added_to(gate, 1)
    if curve and curve.op == "Erf":
        return "none" if _is_product(curve.inputs[0], math.sqrt(0.5), x) else None
    if curve and curve.op == "Tanh":
        number, factors = _factors(curve.inputs[0])
        if _is_near(number, math.sqrt(2 / math.pi)) and len(factors) == 1:
            for linear, cubic in _either_way(factors[0], "Add"):
                if linear is x and _is_product(cubic, 0.044715, x, x, x):
                    return "tanh"
    return None


# Layer normalization


class _Spread(NamedTuple):
    """A statistic of `x` along some axes."""

    x: Term
    axes: tuple[int, ...]


def _mean(term: Term) -> _Spread | None:
    if term.op == "ReduceMean":
        return _Spread(term.inputs[0], tuple(term.inputs[1].value.tolist()))
    return _Spread(term.inputs[0], (2, 3)) if term.op == "GlobalAveragePool" else None


def _centered(term: Term) -> _Spread | None:
    mean = _mean(term.inputs[1]) if term.op == "Sub" else None
    return mean if mean and mean.x is term.inputs[0] else None


def _root(term: Term) -> Term | None:
    return term.inputs[0] if term.op == "Mul" and term.inputs[0] is term.inputs[1] else None


def _variance(term: Term) -> _Spread | None:
    for variance, floor in _either_way(term, "Max"):
        if floor.scalar() == 0:
            term = variance
    squares = _mean(term.inputs[0] if term.op == "Sub" else term)
    if not squares or not (x := _root(squares.x)):
        return None
    centered = _centered(x)
    if centered and centered.axes != squares.axes:
        return None
    if term.op != "Sub":
        return centered
    # The mean of the squares, less the square of the mean.
    mean = _root(term.inputs[1])
    spread = _Spread(x, squares.axes)
    return (centered or spread) if mean and _mean(mean) == spread else None


def _normalized(spread: _Spread | None, root: Term, gamma: Term | None = None) -> Term | None:
    """The layer norm of `spread`, if `root` is its standard deviation."""
    if spread is None or root.op != "Sqrt":
        return None
    for variance, epsilon in _either_way(root.inputs[0], "Add"):
        if (small := epsilon.scalar()) is not None and _variance(variance) == spread:
            return _norm(spread, small, gamma)
    return None


def _norm(spread: _Spread, epsilon: float, gamma: Term | None) -> Term:
    x, axes = spread
    perm = [*(axis for axis in range(len(x.shape)) if axis not in axes), *axes]
    rows = transpose(x, perm)
    scale = _per_channel(gamma, x.shape, axes[0]) if gamma and len(axes) == 1 else None
    if scale is not None and len(scale) > 1:
        gamma, operands = None, [constant(scale), constant(np.zeros_like(scale))]
    else:
        row = rows.shape[-len(axes) :]
        operands = [apply("Expand", constant(1), integers(row, fixed=False), shape=row)]
    norm = apply("LayerNormalization", rows, *operands, axis=-len(axes), epsilon=epsilon)
    norm = transpose(norm, inverse(perm))
    return broadcast("Mul", norm, gamma) if gamma else norm


def _scaled(spread: _Spread | None, factor: Term) -> Term | None:
    """The layer norm of `spread`, if `factor` is a constant over its standard deviation."""
    for inverted, gamma in [(factor, None), *_either_way(factor, "Mul")]:
        if inverted.op == "Reciprocal":
            return _normalized(spread, inverted.inputs[0], gamma)
    return None


def _layer_norm(term: Term) -> Term | None:
    if term.op == "Div":
        return _normalized(_centered(term.inputs[0]), term.inputs[1])
    for centered, factor in _either_way(term, "Mul"):
        if norm := _scaled(_centered(centered), factor):
            return norm
    # x * factor + (beta - mean * factor)
    for product, offset in _either_way(term, "Add"):
        if offset.op == "Sub" and offset.inputs[0].op == CONSTANT:
            for mean, factor in _either_way(offset.inputs[1], "Mul"):
                spread = _mean(mean)
                is_whole = spread and (spread.x, factor) in _either_way(product, "Mul")
                if is_whole and (norm := _scaled(spread, factor)):
                    shifted = broadcast("Add", norm, offset.inputs[0])
                    return _folded(shifted) or shifted
    return None


# Attention


def attention(weights: Term, values: Term) -> Term | None:
    """`weights @ values`, if the weights are the softmax of scores [batch, head, query, key]."""
    if weights.op != "Softmax" or weights.shared or weights.shape[-1] > LONG_ROW:
        return None
    scores, by_head, flip = weights.inputs[0], (0, 2, 1, 3), (0, 1, 3, 2)
    is_flipped = scores.op == "Transpose" and scores.attrs["perm"] == flip
    scale, factors = _factors(scores.inputs[0] if is_flipped else scores)
    if [(t.op, t.shared) for t in factors] != [("MatMul", False)] or not 1e-30 < scale < 1e30:
        return None
    left, right = factors[0].inputs
    if any((len(t.shape), t.shape[:2]) != (4, weights.shape[:2]) for t in (left, right, values)):
        return None
    right = transpose(right, flip)
    operands = (right, left, values) if is_flipped else (left, right, values)
    batch, heads, length, _ = weights.shape
    merged = [
        reshape(transpose(t, by_head), (batch, t.shape[2], heads * t.shape[3])) for t in operands
    ]
    shape = batch, length, heads * values.shape[3]
    result = apply(ATTENTION, *merged, shape=shape, num_heads=heads, scale=scale)
    return transpose(reshape(result, (batch, length, heads, values.shape[3])), by_head)


# Constant scales and shifts


def _per_channel(term: Term, shape: tuple[int, ...], axis: int) -> Array | None:
    """A finite constant that varies along `axis` at most, as a vector."""
    if term.op != CONSTANT or len(term.shape) > len(shape):
        return None
    padded = (1,) * (len(shape) - len(term.shape)) + term.shape
    if term.value.size != padded[axis] or padded[axis] not in (1, shape[axis]):
        return None
    vector: Array = term.value.astype(FLOAT32).reshape(-1)
    return vector if np.isfinite(vector).all() else None


def _folded(term: Term) -> Term | None:
    """A layer whose weights take in the constant that its output is multiplied by or added to."""
    layer, operand = term.inputs
    if layer.op == CONSTANT and term.op in ("Add", "Mul"):
        layer, operand = operand, layer
    if operand.op != CONSTANT or len(layer.shape) < 2:
        return None
    axis = len(layer.shape) - 1 if layer.op == "LayerNormalization" else 1
    vector = _per_channel(operand, layer.shape, axis)
    if vector is None or (term.op == "Div" and not vector.all()):
        return None
    vector = {"Sub": np.negative, "Div": np.reciprocal}.get(term.op, np.asarray)(vector)
    if not _has_weights(layer):
        if term.op != "Mul" or len(layer.shape) != 4 or operand.value.size == 1:
            return None
        # As a batch norm, it keeps the blocked layout of the convolutions round it.
        one, zero = constant(np.ones_like(vector)), constant(np.zeros_like(vector))
        layer = apply("BatchNormalization", layer, one, zero, zero, one, epsilon=0.0)
    x, weights, bias, *rest = layer.inputs
    if term.op in ("Add", "Sub"):
        return replace(layer, inputs=(x, weights, constant(bias.value + vector), *rest))
    if layer.op == "ConvTranspose":
        return None
    scale = vector.reshape(-1, *[1] * (len(weights.shape) - 1))
    weights = replace(weights, scale=scale if weights.scale is None else weights.scale * scale)
    return replace(layer, inputs=(x, weights, constant(bias.value * vector), *rest))


def _has_weights(layer: Term) -> bool:
    is_layer = layer.op in ("Conv", "ConvTranspose", "BatchNormalization", "LayerNormalization")
    return is_layer and not layer.shared and layer.inputs[1].op == CONSTANT
