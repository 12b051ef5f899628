"""Numbers that were saved as text. A spelling with two readings is an error."""

from __future__ import annotations

import decimal
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array, DType

_TRUTH = {"true": 1, "false": 0}
_VALUE = re.compile(
    r"[\W_]*(?:\d[\d\W_]*(?:e[-+]?\d+)?|\d[\d.e+-]*j\)?|nan|inf|infinity|true|false)"
    r"|#?n/?a|null|none|[-?]|#\S+[!?]",
    re.IGNORECASE,
)
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_MAX_INTEGER_DIGITS = 20


class CellError(ValueError):
    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def is_meant_as_value(cell: str) -> bool:
    """Whether a cell is a number in any spelling, or marks a missing one, and so is no heading."""
    return bool(_VALUE.fullmatch(cell.strip()))


def parse_cells(cells: Sequence[str], dtype: DType, *, dots_may_group: bool = False) -> Array:
    """A vector, in a wide type of the kind of `dtype`. Decimal commas are taken if they are clear.

    With `dots_may_group`, as in a file with semicolons, 1.234 could be a thousand and more.
    """
    texts = [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in cells]
    commas = [index for index, text in enumerate(texts) if "," in text]
    dots = [index for index, text in enumerate(texts) if "." in text]
    marked = commas or (dots if dots_may_group else [])
    if marked and all(_GROUPED.fullmatch(texts[index]) for index in marked):
        raise _unclear(marked[0], texts)
    for index in commas:
        if dots or not _DECIMAL_COMMA.fullmatch(texts[index]):
            raise _unclear(index, texts)
    parse = _parser_for(dtype)
    values = []
    for index, text in enumerate(texts):
        if "_" in text:  # Python would read 2024_01 as 202401
            raise CellError(index, f"{text!r:.40} is not a number.")
        try:
            truth = _TRUTH.get(text.lower())
            values.append(parse(text.replace(",", ".")) if truth is None else truth)
        except (ValueError, ArithmeticError):
            kind = "a whole number with all its digits" if parse is _integer else "a number"
            problem = f"{text!r:.40} is not {kind}." if text else "the value is missing."
            raise CellError(index, problem) from None
    return np.array(values, {"c": complex, "f": float, "V": float}.get(dtype.kind, object))


def _unclear(index: int, texts: Sequence[str]) -> CellError:
    return CellError(
        index,
        f"{texts[index]!r:.40} is not clearly a number. Save numbers with no mark between "
        "thousands, a decimal point, and commas between the cells.",
    )


def _parser_for(dtype: DType) -> Callable[[str], Any]:
    return complex if dtype.kind == "c" else _integer if dtype.kind in "biu" else float


def _integer(text: str) -> int:
    """3.0 will do. 1.2E+15 will not: a spreadsheet shortens long integers to that."""
    number = decimal.Decimal(text)
    is_complete = number.is_finite() and int(number.as_tuple().exponent) <= 0
    if not is_complete or number.adjusted() > _MAX_INTEGER_DIGITS or number != int(number):
        raise ValueError(text)
    return int(number)
