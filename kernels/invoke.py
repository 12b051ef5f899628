"""Calling a node's kernel, and turning what it raises into a typed error."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework import errors
from zrt.framework.graph import Node
from zrt.framework.ops import OpDef, group
from zrt.kernels.context import Context
from zrt.kernels.registry import OPS, RUNTIME_KEYWORDS

# What numpy raises when operands do not fit an operation.
_BAD_OPERANDS = (ValueError, TypeError, IndexError, ArithmeticError)


def bound_keywords(node: Node) -> dict[str, Any]:
    """The keyword arguments of the node's kernel that are known before any step runs."""
    op = OPS[node.op]
    known = {**op.defaults, **node.attrs, "node": node.name, "device": node.device}
    missing = [key for key in op.keywords if key not in known and key not in RUNTIME_KEYWORDS]
    if missing:
        raise errors.InvalidArgumentError(
            f"Node {node.describe()} lacks attr '{missing[0]}'.", node.name
        )
    return {key: known[key] for key in op.keywords if key != "context"}


def as_tensor(value: Any) -> Any:
    """Indexing an object array can give bare `bytes`, where a tensor is needed."""
    return np.array(value, dtype=object) if isinstance(value, bytes) else value


def invoke(node: Node, inputs: Sequence[Any], context: Context | None = None) -> list[Any]:
    """Run one node on a flat list of inputs, and give its flat list of outputs."""
    op = OPS[node.op]
    assert op.kernel is not None
    keywords = bound_keywords(node)
    if "context" in op.keywords:
        keywords["context"] = context
    try:
        with np.errstate(all="ignore"):
            returned = op.kernel(*group(op.inputs, node.attrs, inputs), **keywords)
    except Exception as error:
        raise node_error(node, error) from error
    return flat_outputs(op, returned)


def flat_outputs(op: OpDef, returned: Any) -> list[Any]:
    """One entry a port, of what the op's kernel returned."""
    values = (returned,) if len(op.outputs) == 1 else returned or ()
    return [
        as_tensor(item)
        for arg, value in zip(op.outputs, values, strict=True)
        for item in (value if arg.is_list else (value,))
    ]


def node_error(node: Node, error: BaseException) -> errors.OpError:
    """The error to report when running `node` raised `error`."""
    if isinstance(error, errors.OpError):
        if error.node is not None:
            return error
        code, cause = error.code, error.message
    elif isinstance(error, MemoryError):
        code, cause = errors.Code.RESOURCE_EXHAUSTED, str(error) or "Out of memory."
    elif isinstance(error, _BAD_OPERANDS):
        code, cause = errors.Code.INVALID_ARGUMENT, str(error).strip()
    else:
        code, cause = errors.Code.INTERNAL, "".join(traceback.format_exception(error))
    place = f" on {node.device}" if node.device else ""
    return errors.from_code(code, f"Node {node.describe()} failed{place}: {cause}", node.name)
