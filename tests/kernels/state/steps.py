"""Calling stateful kernels by op name, as one step of a session would."""

import numpy as np

from zrt.framework.graph import Node
from zrt.framework.shapes import ANY_SHAPE, Shape
from zrt.kernels import OPS
from zrt.kernels.context import Context, PrivateMemory, Scope, Store
from zrt.kernels.invoke import invoke

DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"


def tensor(value):
    """Python floats become float32, ints int32, and bytes strings."""
    if hasattr(value, "dtype"):
        return value
    array = np.array(value)
    if array.dtype.kind == "S":
        return np.array(value, object)
    return array.astype({"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype))


def make_node(op, inputs, name="node", **attrs):
    attrs = OPS[op].complete(attrs, [value.dtype for value in inputs])
    return Node(name, op, attrs=attrs, device=DEVICE)


class Step:
    """`step.AssignAdd(handle, 1.0)` runs an op, and gives its one output or a list of them."""

    def __init__(self, scope=None, memory=None):
        self.scope = scope or Scope(Store(), Store(), memory or PrivateMemory())
        self.context = Context(self.scope)

    def next_step(self):
        return Step(self.scope)

    def next_session(self):
        return Step(self.scope._replace(session=Store()))

    def __getattr__(self, op):
        def run(*inputs, **attrs):
            inputs = [tensor(value) for value in inputs]
            outputs = invoke(make_node(op, inputs, **attrs), inputs, self.context)
            return outputs[0] if len(outputs) == 1 else outputs

        return run

    def variable(self, value, name="v", ref=False):
        value = tensor(value)
        if ref:
            handle = self.VariableV2(dtype=value.dtype, shape=Shape(value.shape), name=name)
            return self.Assign(handle, value)
        handle = self.VarHandleOp(dtype=value.dtype, shape=ANY_SHAPE, shared_name=name)
        self.AssignVariableOp(handle, value)
        return handle

    def read(self, handle):
        return self.ReadVariableOp(handle, dtype=handle.value_dtype)
