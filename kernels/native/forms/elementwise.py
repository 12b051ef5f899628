"""Native forms of arithmetic, activations, comparisons and casts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from zrt.framework.dtypes import BOOL
from zrt.framework.graph import Node
from zrt.kernels.math.activations import SELU_FLOOR, SELU_SCALE
from zrt.kernels.math.precision import BOOLS, HALVES, Types
from zrt.kernels.native.fusions import fused
from zrt.kernels.native.rules import ANY_TYPE, FLOATS, NUMBERS, Kernel, rule
from zrt.kernels.native.terms import (
    CONSTANT,
    ELEMENT_TYPES,
    PARAMETER,
    Tensor,
    Term,
    aligned,
    apply,
    broadcast,
    computed_as,
    constant,
    leaf,
    require,
    reshape,
    rounded,
)
from zrt.kernels.native.tracing import computed

_ONE = constant(1)


def combine(formula: str | Callable[..., Term], *operands: Tensor) -> Tensor:
    """Apply an ONNX operator, or a function of terms, to operands that are broadcast."""
    terms, order = aligned(operands)
    return Tensor.of(_before_reshaping(formula, terms) or _applied(formula, terms), order)


def _applied(formula: str | Callable[..., Term], terms: Sequence[Term]) -> Term:
    return fused(broadcast(formula, *terms) if isinstance(formula, str) else formula(*terms))


def _before_reshaping(formula: str | Callable[..., Term], terms: Sequence[Term]) -> Term | None:
    """1-D and 3-D convolutions are 2-D ones, reshaped. What follows can join them before that."""
    data = [term for term in terms if term.op != CONSTANT]
    if not data or any(not _is_reshaped_image(term, data[0]) for term in data):
        return None
    like, sources = data[0], []
    for term in terms:
        if term.op != CONSTANT:
            term.inputs[0].shared |= term.shared
            sources.append(term.inputs[0])
        elif not term.shape:
            sources.append(term)
        elif len(term.shape) == len(like.shape) and _is_per_channel(term, like):
            sources.append(reshape(term, (1, -1, 1, 1)))
        else:
            return None
    inner = _applied(formula, sources)
    return replace(like, inputs=(inner, *like.inputs[1:]), dtype=inner.dtype, shared=False)


def _is_reshaped_image(term: Term, like: Term) -> bool:
    if term.op not in ("Reshape", "Squeeze") or (term.op, term.shape) != (like.op, like.shape):
        return False
    shape = term.inputs[0].shape
    if term.op == "Squeeze":
        return len(shape) == 4 and term.inputs[1].value.tolist() == [2]
    return len(shape) == 4 and term.shape[2:] == shape[1:]


def _is_per_channel(term: Term, like: Term) -> bool:
    axis = 1 if like.op == "Squeeze" else 2
    return bool(term.value.size == term.shape[axis] and term.shape[axis] in (1, like.shape[axis]))


def _define(names: str, formula: str | Callable[..., Term], types: Types = FLOATS) -> None:
    rule(*names.split(), types=types)(lambda node, *operands: combine(formula, *operands))


def square(x: Term) -> Term:
    return apply("Mul", x, x)


def rsqrt(x: Term) -> Term:
    return apply("Reciprocal", apply("Sqrt", x))


def _power(x: Term, y: Term) -> Term:
    if not y.shape and y.scalar() in (2, 3):
        return square(x) if y.scalar() == 2 else apply("Mul", square(x), x)
    return broadcast("Pow", x, y)


def _bounded(op: str, *inputs: Term) -> Term:
    return replace(apply(op, *inputs), bounded=True)


def _decay(x: Term) -> Term:
    return _bounded("Exp", apply("Neg", apply("Abs", x)))


def _sigmoid(x: Term) -> Term:
    """As exp(min(x, 0)) / (1 + exp(-|x|)), which keeps the digits of tiny results."""
    rising = _bounded("Exp", apply("Min", x, constant(0)))
    return _bounded("Div", rising, apply("Add", _decay(x), _ONE))


def _softplus(x: Term) -> Term:
    """ONNX Runtime's own is not vectorized. What rounding takes from 1 + decay is added back."""
    decay = _decay(x)
    rounded = apply("Add", decay, _ONE)
    lost = apply("Sub", decay, apply("Sub", rounded, _ONE))
    return apply("Add", apply("Add", _bounded("Log", rounded), lost), apply("Relu", x))


def _elu(x: Term, floor: float = 1, slope: float = 1) -> Term:
    """exp(x) - 1 as 2t / (1 - t), with t = tanh(x / 2), which keeps the digits of tiny results."""
    half = apply("Tanh", apply("Mul", apply("Min", x, constant(0)), constant(0.5)))
    falling = _bounded("Div", apply("Mul", half, constant(2 * floor)), broadcast("Sub", _ONE, half))
    rising = apply("Relu", x)
    return apply("Add", falling, rising if slope == 1 else apply("Mul", rising, constant(slope)))


def _comparison(op: str) -> Callable[[Term, Term], Term]:
    return lambda x, y: broadcast(op, x, y, dtype=BOOL)


def _where(condition: Term, then: Term, otherwise: Term) -> Term:
    return broadcast("Where", condition, then, otherwise, dtype=then.dtype)


for _op in ("Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Relu", "Sin"):
    _define(_op, _op)
for _op in ("Softsign", "Sqrt", "Tanh"):
    _define(_op, _op)
for _op in ("Abs", "Mul", "Neg", "Sub"):
    _define(_op, _op, NUMBERS)
for _op in ("Equal", "Greater", "Less"):
    _define(_op, _comparison(_op), NUMBERS)
for _op in ("And", "Not", "Or"):
    _define(f"Logical{_op}", _op, BOOLS)
_define("Add AddV2", "Add", NUMBERS)
_define("Maximum", "Max", NUMBERS)
_define("Minimum", "Min", NUMBERS)
_define("Div RealDiv", "Div")
_define("Reciprocal Inv", "Reciprocal")
_define("Round Rint", "Round")
_define("Rsqrt", rsqrt)
_define("Pow", _power)
_define("Square", square, NUMBERS)
_define("SquaredDifference", lambda x, y: square(broadcast("Sub", x, y)), NUMBERS)
_define("Relu6", lambda x: apply("Clip", x, constant(0), constant(6)))
_define("Elu", _elu)
_define("Selu", lambda x: _elu(x, SELU_FLOOR, SELU_SCALE))
_define("Sigmoid", _sigmoid)
_define("Softplus", _softplus)
_define("GreaterEqual", _comparison("GreaterOrEqual"), NUMBERS)
_define("LessEqual", _comparison("LessOrEqual"), NUMBERS)
_define("NotEqual", lambda x, y: apply("Not", broadcast("Equal", x, y, dtype=BOOL)), NUMBERS)
# Quick forms whose error is small against one, but not against a tiny result.
_define("_RoughSigmoid", "Sigmoid")
_define("_RoughErfc", lambda x: broadcast("Sub", _ONE, apply("Erf", x)))


def _selects_booleans(node: Node) -> str | None:
    return "it selects booleans" if node.types[0] == BOOL else None


@rule("SelectV2", types=ANY_TYPE, refusal=_selects_booleans)
def select_v2(node: Node, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    return combine(_where, condition, then, otherwise)


@rule("Select", types=ANY_TYPE, refusal=_selects_booleans)
def select(node: Node, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    shape = then.shape
    require(otherwise.shape == shape and condition.shape in ((), shape, shape[:1]), "bad shapes")
    while 0 < condition.rank < then.rank:
        condition = condition.expanded(condition.rank)
    return combine(_where, condition, then, otherwise)


@rule("MatrixBandPart", types=ANY_TYPE, static=[1, 2])
def band_part(node: Node, x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    (band,) = computed(
        Kernel(node), computed(np.ones, x.shape[-2:], BOOL), lower.traced, upper.traced
    )
    inside = Tensor.of(leaf(PARAMETER, band))
    if x.term.dtype == BOOL:
        return combine("And", inside, x)
    return combine(_where, inside, x, Tensor.of(constant(0, x.term.dtype)))


@rule("LeakyRelu")
def leaky_relu(node: Node, x: Tensor) -> Tensor:
    return Tensor(apply("LeakyRelu", x.term, alpha=float(node.attrs["alpha"])), x.order)


@rule("ClipByValue", types=NUMBERS)
def clip_by_value(node: Node, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    require(all(bound.shape in ((), x.shape) for bound in (low, high)), "bad shapes")
    return combine("Max", combine("Min", x, high), low)


@rule("AddN", types=NUMBERS)
def add_n(node: Node, total: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        require(other.shape == total.shape, "bad shapes")
        total = combine("Add", total, other)
    return total


def along_channels(vector: Tensor, x: Tensor, channels_first: bool) -> Tensor:
    """One value for each channel of `x`, in a shape that broadcasts."""
    require(x.rank > 1 and vector.shape == (x.shape[1 if channels_first else -1],), "bad shapes")
    while channels_first and vector.rank < x.rank - 1:
        vector = vector.expanded(vector.rank)
    return vector


@rule("BiasAdd", "BiasAddV1")
def bias_add(node: Node, x: Tensor, bias: Tensor) -> Tensor:
    data_format = node.attrs["data_format"]
    require(data_format in ("NHWC", "NCHW"), "bad data_format")
    return combine("Add", x, along_channels(bias, x, data_format == "NCHW"))


def _inexact_cast(node: Node) -> str | None:
    source, target = node.attrs["SrcT"], node.types[0]
    if node.attrs.get("Truncate") or target not in ANY_TYPE:
        return "this cast has no native form"
    return "it casts floats to integers" if source in FLOATS and target.kind == "i" else None


@rule("Cast", types=ANY_TYPE | {np.dtype(np.uint8)}, refusal=_inexact_cast)
def cast(node: Node, x: Tensor) -> Tensor:
    target, term = computed_as(node.types[0]), x.term
    if target != term.dtype:
        term = apply("Cast", term, dtype=target, to=ELEMENT_TYPES[target])
    return Tensor(rounded(term, node.types[0]) if node.types[0] in HALVES else term, x.order)
