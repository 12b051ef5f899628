"""The cases, and their form in a file: one JSON object a line. Nothing here needs TensorFlow."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import Array
from zrt.framework.shapes import Shape

RECORDED = Path(__file__).parents[2] / "tests" / "recorded"

Case = dict[str, Any]


class Call:
    """One op on these inputs. A tuple is a list input. Python numbers become 32 bits wide."""

    def __init__(self, op: str, *inputs: Any, **attrs: Any) -> None:
        self.op = op
        self.inputs = [list(map(tensor, x)) if isinstance(x, tuple) else tensor(x) for x in inputs]
        self.attrs = {k: np.dtype(v) if isinstance(v, type) else v for k, v in attrs.items()}


class Run(NamedTuple):
    fetches: Any
    feeds: dict[Any, Any] = {}


def tensor(value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.kind == "S":
        return np.array(value, object)
    if hasattr(value, "dtype"):
        return array
    return array.astype({"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype))


def _encoded(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return {"$dtype": dtypes.name_of(value)}
    if isinstance(value, Shape):
        return {"$shape": value.dims}
    array = tensor(value)
    flat = array.ravel()
    if array.dtype == dtypes.STRING:
        items = [item.decode("latin-1") for item in flat]
    elif array.dtype.names:
        items = flat.view(array.dtype[0]).tolist()
    elif array.dtype.kind in "biu":
        items = flat.tolist()
    else:  # with no more digits than tell the number from its neighbours
        parts = flat.view(flat.real.dtype)
        items = [float(str(x)) for x in (parts.astype("f4") if parts.itemsize < 4 else parts)]
    return {"$tensor": [dtypes.name_of(array.dtype), array.shape, items]}


def _decoded(fields: dict[str, Any]) -> Any:
    match fields:
        case {"$dtype": name}:
            return dtypes.BY_NAME[name]
        case {"$shape": dims}:
            return Shape.of(dims)
        case {"$tensor": ["string", shape, items]}:
            return np.array([item.encode("latin-1") for item in items], object).reshape(shape)
        case {"$tensor": [name, shape, items]}:
            dtype = dtypes.BY_NAME[name]
            part = dtype[0] if dtype.names else np.empty(0, dtype).real.dtype
            return np.array(items, part).view(dtype).reshape(shape)
    return fields


def write(path: Path, cases: Iterable[Case]) -> None:
    lines = [json.dumps(case, default=_encoded, separators=(",", ":")) + "\n" for case in cases]
    path.write_text("".join(lines))


def read(path: Path) -> list[Case]:
    return [json.loads(line, object_hook=_decoded) for line in path.read_text().splitlines()]
