"""Declaring the ops of input pipelines, which the planner treats apart from the others.

A pipeline lives in one process, so its ops share a worker. Only they may have function attrs, each
of which reaches the kernel as a `Function`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from zrt.framework.graph import Node
from zrt.kernels.context import Context
from zrt.kernels.registry import Kernel, kernel, ops_of_package

# Takes a context and the arguments, gives the results, and raises only `OpError`.
Function: TypeAlias = Callable[[Context, Sequence[Any]], Sequence[Any]]

PIPELINE_OPS = ops_of_package("zrt.kernels.data")
# These name an iterator that outlives the step, and so cannot be moved from plan to plan.
NAMED_ITERATOR_OPS = frozenset(
    {
        "Iterator",
        "IteratorV2",
        "OneShotIterator",
        "IteratorFromStringHandle",
        "IteratorFromStringHandleV2",
    }
)


def is_loop_body(node: Node) -> bool:
    """Whether this is the scan that TensorFlow makes of the body of `for x in dataset`."""
    return node.op == "ScanDataset" and not node.attrs.get("use_default_device", True)


def pipeline_kernel(
    *names: str,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = ("handle: variant",),
    stateful: bool = False,
    blocking: bool = False,
) -> Callable[[Kernel], Kernel]:
    """Like `kernel`. Unless told otherwise, the op gives one dataset."""
    return kernel(*names, inputs=inputs, outputs=outputs, stateful=stateful, blocking=blocking)
