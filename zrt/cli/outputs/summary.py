"""The results of `zrt run` on a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from zrt.cli.inputs.records import join_tables
from zrt.cli.outputs.arrays import as_strings, plain
from zrt.cli.outputs.writers import Kept, Results, Writer
from zrt.framework import dtypes
from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError

_MAX_PRINTED = 60
_FIRST_PRINTED = 6
_MAX_STRING = 60


class Summary(Writer):
    """`keys` has the ops that are run, as well as the results."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys
        self._parts: list[dict[str, Array]] = []

    def add(self, kept: Kept, results: Results) -> None:
        self._parts.append({**{k: as_strings(column) for k, column in kept.items()}, **results})

    def lines(self) -> Iterator[str]:
        whole = join_tables(self._parts)
        for key, joined in whole.items():
            if isinstance(joined, list):
                raise InvalidArgumentError(
                    f"The rows of '{key}' differ in shape. Use --out x.jsonl."
                )
        kept = {key: array for key, array in whole.items() if key not in self._keys}
        return _lines(kept | {key: whole.get(key) for key in self._keys})


def _lines(results: Mapping[str, Array | None]) -> Iterator[str]:
    for key, array in results.items():
        if array is None:
            yield f"{key}: ran"
            continue
        yield f"{key}: {dtypes.name_of(array.dtype)}, shape {list(array.shape)}"
        if array.size > _MAX_PRINTED:
            yield f"  starts {_text(array.flat[:_FIRST_PRINTED], width=10**6)}"
            yield from _statistics(array)
        elif array.size:
            yield from (f"  {line}" for line in _text(array, width=96).splitlines())


def _text(array: Array, width: int) -> str:
    def string(item: object) -> str:
        assert isinstance(item, bytes)
        return repr(item[:_MAX_STRING]) + "..." * (len(item) > _MAX_STRING)

    values = array if array.dtype == dtypes.STRING else plain(array)
    return np.array2string(values, width, separator=", ", formatter={"object": string})


def _statistics(array: Array) -> Iterator[str]:
    if array.dtype != dtypes.STRING and array.dtype.kind != "c":
        values = plain(array)
        with np.errstate(all="ignore"):
            mean = values.mean(dtype=np.float64)
        yield f"  min {values.min()!s}, mean {mean:.6g}, max {values.max()!s}"
