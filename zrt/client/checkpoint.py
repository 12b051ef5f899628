"""Saving and restoring all of a session's variables.

The client reads and writes the files, so workers on other hosts need no shared disk.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from zrt.formats.checkpoint_reader import Checkpoint, open_checkpoint
from zrt.formats.checkpoint_writer import Saved, write_checkpoint
from zrt.formats.files import PathLike
from zrt.framework import attrs, dtypes
from zrt.framework.errors import FailedPreconditionError, InvalidArgumentError
from zrt.framework.graph import Node
from zrt.framework.shapes import ANY_SHAPE, Shape
from zrt.proto.graph_pb2 import NodeDef

if TYPE_CHECKING:
    from zrt.client.session import Session


def save(session: Session, prefix: PathLike) -> None:
    variables = _variables(session)
    readers = [_reader(variable) for variable in variables]
    session._add_hidden(readers)
    values = session.run([f"{reader.name}:0" for reader in readers])
    pairs = zip(variables, values, strict=True)
    write_checkpoint(prefix, [Saved(variable.name, value) for variable, value in pairs])


def restore(session: Session, prefix: PathLike) -> None:
    """Everything is read and checked before the first variable changes."""
    with open_checkpoint(prefix) as checkpoint:
        variables = _variables(session)
        for variable in variables:
            _check_fits(checkpoint, variable)
        values = [checkpoint.read(variable.name) for variable in variables]
    inputs, writers = zip(*map(_writer, variables), strict=True)
    session._add_hidden([*inputs, *writers])
    feeds = {f"{node.name}:0": value for node, value in zip(inputs, values, strict=True)}
    session.run([writer.name for writer in writers], feeds)


def _variables(session: Session) -> list[Node]:
    variables = sorted(session._variables(), key=lambda variable: variable.name)
    if not variables:
        raise FailedPreconditionError("The session's graph has no variables to save or restore.")
    return variables


def _check_fits(checkpoint: Checkpoint, variable: Node) -> None:
    dtype, shape = checkpoint.describe(variable.name)
    declared = variable.attrs.get("shape", ANY_SHAPE)
    # The oldest op cannot tell a scalar from a shape that is not known.
    if variable.op == "Variable" and declared == Shape(()):
        declared = ANY_SHAPE
    if dtype != variable.attrs["dtype"] or not declared.admits(shape):
        raise InvalidArgumentError(
            f"Variable '{variable.name}' is {dtypes.name_of(variable.attrs['dtype'])} with shape "
            f"{declared}, but checkpoint '{checkpoint.prefix}' has it as {dtypes.name_of(dtype)} "
            f"with shape {Shape(shape)}. Nothing was restored.",
            variable.name,
        )


def _reader(variable: Node) -> NodeDef:
    dtype = variable.attrs["dtype"]
    if variable.op == "VarHandleOp":
        return _helper(variable, "read", "ReadVariableOp", [variable.name], dtype=dtype)
    return _helper(variable, "read", "Identity", [variable.name], T=dtype)


def _writer(variable: Node) -> tuple[NodeDef, NodeDef]:
    """A placeholder, and the node that assigns it to the variable."""
    dtype = variable.attrs["dtype"]
    value = _helper(variable, "value", "Placeholder", [], dtype=dtype, shape=ANY_SHAPE)
    inputs = [variable.name, value.name]
    if variable.op == "VarHandleOp":
        return value, _helper(variable, "assign", "AssignVariableOp", inputs, dtype=dtype)
    return value, _helper(variable, "assign", "Assign", inputs, T=dtype, validate_shape=False)


def _helper(variable: Node, role: str, op: str, inputs: list[str], **values: Any) -> NodeDef:
    colocated = {**values, "_class": (f"loc:@{variable.name}",)}
    return NodeDef(
        name=f"zrt.checkpoint/{role}/{variable.name}",
        op=op,
        input=inputs,
        attr={key: attrs.to_proto(value) for key, value in colocated.items()},
    )
