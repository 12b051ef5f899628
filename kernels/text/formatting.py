"""Writing numbers and tensors as text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.attrs import bytes_of
from zrt.framework.dtypes import BOOL, FLOAT32, FLOAT64, STRING, Array, is_float, is_opaque, name_of
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.registry import kernel
from zrt.kernels.text.string_arrays import each

_ESCAPES = {code: f"\\{code:03o}" for code in (*range(0x20), 0x7F)} | {
    ord(plain): f"\\{letter}" for plain, letter in zip("\n\r\t\"'\\", "nrt\"'\\", strict=True)
}


def _printf_float(flag: str, width: int, precision: int, style: str, number: float) -> bytes:
    if math.isfinite(number):
        return f"%{flag}*.*{style}".encode() % (width, precision, number)
    # C signs a NaN and never pads with zeros here; Python does the opposite.
    sign = "-" if math.copysign(1, number) < 0 else flag if flag in ("+", " ") else ""
    text = f"{sign}{abs(number)}".encode()
    return text.ljust(width) if flag == "-" else text.rjust(width)


@kernel("AsString", inputs=["input: T"], outputs=["output: string"])
def as_string(
    value: Array,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Array:
    dtype, width = value.dtype, max(width, 0)
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise InvalidArgumentError(f"Attr 'fill' must be one character of ' +-0#', not {fill!r}.")
    if dtype == STRING:
        return each(lambda item: item.ljust(width) if fill == "-" else item.rjust(width), value)
    inexact = is_float(dtype) or dtype.kind == "c"
    if not inexact and (scientific or shortest or precision >= 0):
        raise InvalidArgumentError(
            f"Attrs 'precision', 'scientific' and 'shortest' do not apply to {name_of(dtype)}."
        )
    if scientific and shortest:
        raise InvalidArgumentError("Attrs 'scientific' and 'shortest' cannot both be set.")
    if dtype == BOOL:
        return each(lambda item: b"true" if item else b"false", value)
    if not inexact:
        flag = "" if dtype.kind == "u" and fill in "+ " else fill
        return each(f"%{flag}{width or ''}d".encode().__mod__, value)
    digits, style = (
        precision if precision >= 0 else 6,
        "g" if shortest else "e" if scientific else "f",
    )

    def write(number: float) -> bytes:
        return _printf_float(fill, width, digits, style, number)

    if dtype.kind == "c":
        return each(lambda item: b"(%s,%s)" % (write(item.real), write(item.imag)), value)
    return each(write, value)


def _element_text(item: Any) -> str:
    if isinstance(item, bytes):
        return '"' + item.decode(errors="surrogateescape").translate(_ESCAPES) + '"'
    if item.dtype.kind == "c":
        return f"({item.real:g},{item.imag:g})"
    if not is_float(item.dtype):
        return str(int(item))
    # Few digits if they read back as the same number, and otherwise enough for any.
    dtype, few, enough = (FLOAT64, 15, 17) if item.dtype == FLOAT64 else (FLOAT32, 6, 9)
    number = float(item)
    digits = few if dtype.type(f"{number:.{few}g}") == dtype.type(number) else enough
    return _printf_float("", 0, digits, "g", number).decode()


def summarize_tensor(value: Any, edge_items: int, depth: int = 0) -> str:
    """A tensor as `tf.print` shows it: `edge_items` at each end of an axis, or all if negative."""
    if not isinstance(value, np.ndarray | np.generic) or is_opaque(value.dtype):
        return "<opaque>"
    tensor = np.asarray(value)
    if not tensor.size:
        edge_items = 0
    if tensor.ndim == 0:
        return _element_text(tensor[()]) if edge_items else "..."
    count = len(tensor)
    gap = " " if tensor.ndim == 1 else "\n" * (tensor.ndim - 1) + " " * (depth + 1)
    if count and not edge_items:
        return f"[{gap}...]"
    cut = 0 <= 2 * edge_items < count
    shown = [*range(edge_items), None, *range(count - edge_items, count)] if cut else range(count)
    parts = (
        "..." if at is None else summarize_tensor(tensor[at, ...], edge_items, depth + 1)
        for at in shown
    )
    return f"[{gap.join(parts)}]"


def _formatted(value: Array, summarize: int) -> str:
    """TensorFlow writes a question mark for each complex number, in one flat list."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind != "c":
        return summarize_tensor(value, summarize)
    shown = value.size if summarize < 0 else min(summarize, value.size)
    text = " ".join("?" * shown) + "..." * (shown < value.size)
    return f"[{text}]" if value.ndim else text


@kernel("StringFormat", inputs=["inputs: list(T)"], outputs=["output: string"])
def string_format(
    values: Sequence[Array], *, template: str = "%s", placeholder: str = "%s", summarize: int = 3
) -> bytes:
    first, *rest = template.split(placeholder) if placeholder else list(template) or [""]
    if len(rest) != len(values):
        raise InvalidArgumentError(
            f"The template has {len(rest)} placeholders, but there are {len(values)} inputs."
        )
    texts = (_formatted(value, summarize) for value in values)
    return bytes_of(first + "".join(map(str.__add__, texts, rest)))
