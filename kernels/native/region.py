"""The kernel of a native region: many numeric nodes that run as one.

The numpy kernels stay the definition. Whenever the native form cannot be trusted or fails, the
nodes run on them one by one, so the result or the error is theirs.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from zrt.framework.graph import Body, Node
from zrt.kernels.context import Context
from zrt.kernels.native.evaluation import evaluate
from zrt.kernels.registry import kernel

if TYPE_CHECKING:
    from zrt.kernels.native.compiled import Compiled

REGION_OP = "_NativeRegion"
# On a node that is in no region: why not.
LEFT_OUT_ATTR = "_left_out"

# New weights are packed this many times, and after that only if the last ones were used enough,
# or once they are themselves.
FREE_PACKINGS = 3
RUNS_WORTH_PACKING = 8
_MAX_REMEMBERED = 1 << 14

_last_run = threading.local()  # its `refusal` says why this thread's last region ran on numpy


@dataclass(slots=True)
class _Version:
    """One set of weights. While these arrays are held, no variable is updated in them."""

    weights: Sequence[Any]
    compiled: Compiled | None
    fingerprint: int
    runs: int = 0


class Region:
    """`body` takes weights, then outputs of Shape ops, then data. Its nodes are in order."""

    def __init__(self, body: Body, weight_count: int, shape_count: int) -> None:
        self.body = body
        self._weight_count = weight_count
        self._shape_count = shape_count
        self._lock = threading.Lock()
        self._version: _Version | None = None
        self._was_packed: dict[int, bool] = {}  # by the fingerprint of the weights

    def __reduce__(self) -> tuple[Any, ...]:
        return Region, (self.body, self._weight_count, self._shape_count)

    def __repr__(self) -> str:
        return f"{sum(node.op not in ('_Arg', 'Const') for node in self.body.nodes.values())} ops"

    def run_natively(self, inputs: Sequence[Any], context: Context) -> list[Any]:
        version = self._version
        if version is None or not all(map(operator.is_, version.weights, inputs)):
            version = self._change_to(inputs[: self._weight_count])
        version.runs += 1
        if version.compiled is None and version.runs > RUNS_WORTH_PACKING:
            self._was_packed[version.fingerprint] = True
            version.compiled = self._packed(version.weights)
        if version.compiled is None:
            raise RuntimeError("its weights change too often to be worth packing")
        return version.compiled.run(inputs[self._weight_count :], context)

    def _change_to(self, weights: Sequence[Any]) -> _Version:
        """The two ways round differently, so weights that come back go the way they went before."""
        with self._lock:
            old, seen = self._version, self._was_packed
            if old is not None and all(map(_is_same, old.weights, weights)):
                self._version = _Version(weights, old.compiled, old.fingerprint, old.runs)
                return self._version
            fingerprint = hash(tuple(map(_fingerprint, weights)))
            if len(seen) < _MAX_REMEMBERED:
                lasted = old is not None and old.runs >= RUNS_WORTH_PACKING
                seen.setdefault(fingerprint, lasted or len(seen) < FREE_PACKINGS)
            compiled = self._packed(weights) if seen.get(fingerprint) else None
            self._version = _Version(weights, compiled, fingerprint)
            return self._version

    def _packed(self, weights: Sequence[Any]) -> Compiled:
        from zrt.kernels.native.compiled import Compiled  # every worker imports this module

        return Compiled(self.body, weights, self._shape_count)


def _bits(weight: Any) -> Any:
    return np.asarray(weight).view(f"u{weight.itemsize}")


def _is_same(old: Any, new: Any) -> bool:
    return old is new or np.array_equal(_bits(old), _bits(new))


def _fingerprint(weight: Any) -> int:
    return int(_bits(weight).sum(dtype=np.uint32))


@kernel(REGION_OP, inputs=["inputs: list(Tin)"], outputs=["outputs: list(Tout)"], heavy=True)
def run_region(inputs: Sequence[Any], *, region: Region, context: Context) -> list[Any]:
    try:
        _last_run.refusal = ""
        return region.run_natively(inputs, context)
    except Exception as error:
        _last_run.refusal = str(error)
    # Outside the handler, so that an error from numpy is not chained to that one.
    return evaluate(region.body, inputs, context)


def native_note(node: Node) -> str:
    """For a listing or a trace: why a node is not native, or was not when this thread ran it."""
    reason = node.attrs.get(LEFT_OUT_ATTR, "")
    if node.op == REGION_OP:
        reason = getattr(_last_run, "refusal", "")
    return f"  # not native: {reason}" if reason else ""
