"""The kernel of a native region: many numeric nodes that run as one.

The numpy kernels stay the definition. Whenever the native form cannot be trusted or fails, the
nodes run on them one by one, so the result or the error is theirs.
"""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zrt.framework.devices import gpu_of
from zrt.framework.graph import Body, Node
from zrt.kernels.context import Context
from zrt.kernels.math.precision import HALVES, widen
from zrt.kernels.native.evaluation import ENGINE_FAILURES, evaluate
from zrt.kernels.registry import kernel

if TYPE_CHECKING:
    from zrt.kernels.native.compiled import Compiled

REGION_OP = "_NativeRegion"
# On a node that is in no region: why not.
LEFT_OUT_ATTR = "_left_out"

_last_run = threading.local()  # its `refusal` says why this thread's last region ran on numpy


class _Version(NamedTuple):
    """One set of weights. While these arrays are held, no variable is updated in them."""

    weights: Sequence[Any]
    compiled: Compiled


class Region:
    """`body` takes weights, then outputs of Shape ops, then data. Its nodes are in order."""

    def __init__(self, body: Body, weight_count: int, shape_count: int, gpu: int | None) -> None:
        self.body = body
        self._gpu = gpu
        self._weight_count = weight_count
        self._shape_count = shape_count
        self._lock = threading.Lock()
        self._version: _Version | None = None
        self._halves = [
            (i, t) for i, t in enumerate(map(body.type_of, body.results)) if t in HALVES
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return Region, (self.body, self._weight_count, self._shape_count, self._gpu)

    def __repr__(self) -> str:
        return f"{sum(node.op not in ('_Arg', 'Const') for node in self.body.nodes.values())} ops"

    def run_natively(self, inputs: Sequence[Any], context: Context) -> list[Any]:
        version = self._version
        if version is None or not all(map(operator.is_, version.weights, inputs)):
            del version  # so that the old weights are freed before the new ones are packed
            version = self._change_to(inputs[: self._weight_count])
        return self._narrowed(version.compiled.run(inputs[self._weight_count :], context))

    def run_on_numpy(self, inputs: Sequence[Any], context: Context) -> list[Any]:
        known = self._weight_count + self._shape_count
        wide = [*inputs[:known], *map(widen, inputs[known:])]
        return self._narrowed(evaluate(self._wide_body, wide, context))

    @functools.cached_property
    def _wide_body(self) -> Body:
        from zrt.kernels.native.widening import widened  # every worker imports this module

        return widened(self.body, self.body.args[: self._weight_count + self._shape_count])

    def _narrowed(self, results: list[Any]) -> list[Any]:
        for index, dtype in self._halves:
            with np.errstate(over="ignore"):
                results[index] = results[index].astype(dtype)
        return results

    def _change_to(self, weights: Sequence[Any]) -> _Version:
        """However often they change, they are packed: numpy would give other last bits."""
        from zrt.kernels.native.compiled import Compiled

        with self._lock:
            old = self._version
            if old is not None and all(map(_is_same, old.weights, weights)):
                compiled = old.compiled
            else:
                compiled = Compiled(self._wide_body, weights, self._shape_count, self._gpu)
            self._version = _Version(weights, compiled)
            return self._version


def _bits(weight: Any) -> Any:
    return np.asarray(weight).view(f"u{weight.itemsize}")


def _is_same(old: Any, new: Any) -> bool:
    return old is new or np.array_equal(_bits(old), _bits(new))


@kernel(REGION_OP, inputs=["inputs: list(Tin)"], outputs=["outputs: list(Tout)"], heavy=True)
def run_region(inputs: Sequence[Any], *, region: Region, context: Context) -> list[Any]:
    try:
        _last_run.refusal = ""
        return region.run_natively(inputs, context)
    except ENGINE_FAILURES:
        raise
    except Exception as error:
        _last_run.refusal = str(error)
    # Outside the handler, so that an error from numpy is not chained to that one.
    return region.run_on_numpy(inputs, context)


def native_note(node: Node) -> str:
    """For a listing or a trace: why a node is not native, or was not when this thread ran it."""
    reason = node.attrs.get(LEFT_OUT_ATTR, "")
    if node.op == REGION_OP:
        reason = getattr(_last_run, "refusal", "")
    if not reason:
        return ""
    return f"  # {'not native' if gpu_of(node.device) is None else 'on the host'}: {reason}"
