"""Running a body's nodes one by one, on their numpy kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from zrt.framework.errors import InternalError, ResourceExhaustedError
from zrt.framework.graph import Body, Output
from zrt.kernels.context import Context
from zrt.kernels.invoke import invoke

# An engine's other errors lead here. The state of the machine must not decide how a region runs.
ENGINE_FAILURES = (MemoryError, ResourceExhaustedError, InternalError)
# On a node whose inputs are all weights: a GPU runs it, where others are computed ahead of time.
ALWAYS_RUN_ATTR = "_always_run"


def evaluate(body: Body, inputs: Sequence[Any], context: Context | None = None) -> list[Any]:
    """The nodes must be in order. Each value is freed at its last use."""
    values = dict(zip(map(Output, body.args), inputs, strict=True))
    uses = Counter([*body.results, *(s for node in body.nodes.values() for s in node.inputs)])
    for node in body.nodes.values():
        if node.op == "_Arg":
            continue
        if context is not None:
            context.check()
        outputs = invoke(node, [values[source] for source in node.inputs], context)
        values.update((Output(node.name, port), value) for port, value in enumerate(outputs))
        for source in node.inputs:
            uses[source] -= 1
            if not uses[source]:
                del values[source]
    return [values[result] for result in body.results]
