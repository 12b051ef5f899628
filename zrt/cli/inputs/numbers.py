"""Numbers that were saved as text. A spelling with two readings is an error."""

from __future__ import annotations

import decimal
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zrt.cli import arrow
from zrt.cli.cells import texts_of
from zrt.framework.dtypes import Array, DType, is_float

_TRUTH = {"true": 1, "false": 0}
_VALUE = re.compile(
    r"[\W_]*(?:\d[\d\W_]*(?:e[-+]?\d+)?|\d[\d.e+-]*j\)?|nan|inf|infinity|true|false)"
    r"|#?n/?a|null|none|[-?]|#\S+[!?]",
    re.IGNORECASE,
)
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_MAX_INTEGER_DIGITS = 20
_ONLY_ARROW_READS = (b"x", b"X", b"(")  # 0x1F and nan(1)


class Notation(NamedTuple):
    mark: str = ""  # the decimal mark; none while it is in doubt
    dots_may_group: bool = False  # as in a file with semicolons, where 1.234 could be a thousand

    def decided_by(self, sample: Iterable[str | None]) -> Notation:
        texts = [text.strip() for text in sample if text]
        commas = sum(bool(_DECIMAL_COMMA.fullmatch(t)) and not _GROUPED.fullmatch(t) for t in texts)
        dotted = [t for t in texts if t.rfind(".") > t.rfind(",") and is_meant_as_value(t)]
        dots = sum(not (self.dots_may_group and _GROUPED.fullmatch(text)) for text in dotted)
        return self._replace(mark="," if commas > dots else "." if dots else "")


class Numbers(NamedTuple):
    values: Array  # whole numbers are in a wide type. A bad cell has any value
    causes: dict[int, str]  # by row
    # While the mark is in doubt, the first cell with a "comma", with a "dot", that could be
    # "grouped", and that is "clear": its row, and what to say if the file turns out unclear.
    marks: dict[str, tuple[int, str]]


def is_meant_as_value(cell: str) -> bool:
    """Whether a cell is a number in any spelling, or marks a missing one, and so is no heading."""
    return bool(_VALUE.fullmatch(cell.strip()))


def parse_column(column: Any, dtype: DType, notation: Notation) -> Numbers:
    """`column` is a list of texts, any of Arrow's arrays, or floats that need no parsing."""
    if isinstance(column, np.ndarray):
        return _narrowed(Numbers(column, {}, {}), dtype)
    whole = column
    if not arrow.is_array(column) and len(column) >= arrow.MIN_CELLS and arrow.load():
        whole = arrow.from_texts(column)
    numbers = _parse_at_once(whole, dtype, notation) if arrow.is_array(whole) else None
    return _narrowed(numbers or _parse_each(texts_of(column), dtype, notation), dtype)


def _narrowed(numbers: Numbers, dtype: DType) -> Numbers:
    """A float may lose digits, but must not become infinite."""
    if not (is_float(dtype) or dtype.kind == "c"):
        return numbers
    with np.errstate(over="ignore"):
        values = numbers.values.astype(dtype, copy=False)
    if (is_infinite := np.isinf(values)).any():
        for row in np.flatnonzero(is_infinite & np.isfinite(numbers.values)).tolist():
            numbers.causes[row] = f"{numbers.values[row]:g} is too large for {dtype.name}."
    return numbers._replace(values=values)


def _wide(dtype: DType) -> DType:
    whole = np.uint64 if dtype == np.uint64 else np.int64
    return np.dtype(complex if dtype.kind == "c" else whole if dtype.kind in "biu" else float)


def _range(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _parse_at_once(column: Any, dtype: DType, notation: Notation) -> Numbers | None:
    """None unless each cell is plainly good."""
    pa, wide, marks = arrow.load(), _wide(dtype), {}
    if column.null_count or wide.kind == "c":
        return None
    if arrow.is_text(column):
        text = arrow.text_bytes(column)
        if any(sign in text for sign in _ONLY_ARROW_READS):
            return None
        if b"." in text and notation.mark != ".":
            if notation.mark or notation.dots_may_group:
                return None
            marks["dot"] = 0, ""
        if notation.mark == ",":
            if re.search(rb",(?!\d)", text) or _ends_with_comma(column):
                return None
            column = pa.compute.replace_substring(column, ",", ".")
    elif not pa.types.is_primitive(column.type) or pa.types.is_temporal(column.type):
        return None
    try:
        is_exact = wide.kind != "f"
        values = arrow.to_numbers(column.cast(pa.from_numpy_dtype(wide), safe=is_exact))
    except pa.ArrowException:
        return None
    if is_exact and len(values):
        low, high = _range(dtype)
        if int(values.min()) < low or int(values.max()) > high:
            return None
    return Numbers(values, {}, marks)


def _ends_with_comma(column: Any) -> bool:
    return bool(arrow.to_numbers(arrow.load().compute.ends_with(column, ",")).any())


def _parse_each(cells: Sequence[str | None], dtype: DType, notation: Notation) -> Numbers:
    parse = _parser_for(dtype)
    values: list[Any] = []
    causes: dict[int, str] = {}
    marks: dict[str, tuple[int, str]] = {}
    for row, cell in enumerate(cells):
        text = (cell or "").strip().replace("\N{MINUS SIGN}", "-")
        try:
            values.append(_number(text, parse, notation.mark))
        except ValueError as error:
            values.append(0)
            causes[row] = str(error)
            continue
        if not notation.mark and ("," in text or "." in text):
            kinds = ["comma" if "," in text else "dot"]
            if "," in text or notation.dots_may_group:
                kinds.append("grouped" if _GROUPED.fullmatch(text) else "clear")
            marks |= {kind: (row, _unclear(text)) for kind in kinds if kind not in marks}
    return Numbers(np.array(values, _wide(dtype)), causes, marks)


def _number(text: str, parse: Callable[[str], Any], mark: str) -> Any:
    if "," in text:
        if mark == "." or not _DECIMAL_COMMA.fullmatch(text):
            raise ValueError(_unclear(text) if is_meant_as_value(text) else _no_number(text))
    elif mark == "," and "." in text:
        raise ValueError(_unclear(text))
    if not text:
        raise ValueError("the value is missing.")
    if "_" in text:  # Python would read 2024_01 as 202401
        raise ValueError(_no_number(text))
    return _TRUTH[text.lower()] if text.lower() in _TRUTH else parse(text)


def _no_number(text: str) -> str:
    return f"{text!r:.40} is not a number."


def _unclear(text: str) -> str:
    return (
        f"{text!r:.40} is not clearly a number. Save numbers with no mark between thousands, "
        "a decimal point, and commas between the cells."
    )


def _parser_for(dtype: DType) -> Callable[[str], Any]:
    def inexact(text: str) -> Any:
        try:
            return (complex if dtype.kind == "c" else float)(text.replace(",", "."))
        except ValueError:
            raise ValueError(_no_number(text)) from None

    if dtype.kind not in "biu":
        return inexact
    low, high = _range(dtype)

    def integer(text: str) -> int:
        number = _whole(text.replace(",", "."))
        if number is None:
            raise ValueError(f"{text!r:.40} is not a whole number with all its digits.")
        if not low <= number <= high:
            raise ValueError(f"{number} is outside {low} to {high}.")
        return number

    return integer


def _whole(text: str) -> int | None:
    """3.0 will do. 1.2E+15 will not: a spreadsheet shortens long integers to that."""
    try:
        number = decimal.Decimal(text)
    except ArithmeticError:
        return None
    is_complete = number.is_finite() and int(number.as_tuple().exponent) <= 0
    if not is_complete or number.adjusted() > _MAX_INTEGER_DIGITS or number != int(number):
        return None
    return int(number)
