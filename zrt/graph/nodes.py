"""Adding nodes to the graph being built, and turning values into tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.analysis.graphdef.validate import check_name
from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Attrs
from zrt.framework.plain_arrays import USE_OBJECT, check_plain_array
from zrt.framework.shapes import Shape
from zrt.graph import static
from zrt.graph.array_methods import is_weak
from zrt.graph.constants import frozen_copy
from zrt.graph.graph import BuildScope, Graph, Operation, Symbolic, Tensor, current, default_graph
from zrt.graph.increments import LARGE_CONSTANT_BYTES
from zrt.graph.static import Dims

_KINDS_BY_WIDTH = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2, "c": 3}  # "V" is bfloat16's
_TENSORFLOW_DEFAULTS = {"i": dtypes.INT32, "f": dtypes.FLOAT32}


def current_scope() -> BuildScope:
    graph, scope = default_graph(), current.scope
    return scope if scope is not None and scope.graph is graph else graph._top


def graph_of(*values: Any) -> Graph | None:
    """The graph of the first tensor or operation among `values`, which may be nested."""
    for value in values:
        if isinstance(value, Symbolic | Operation):
            return value.graph
        if isinstance(value, list | tuple) and (graph := graph_of(*value)):
            return graph
    return None


def add_node(op: str, inputs: Sequence[Tensor], attrs: Attrs, name: str | None = None) -> Operation:
    if name is not None:
        check_name(name)
    return current_scope().add(op, inputs, attrs, name, current.controls)


def build(op: str, *inputs: Any, dims: Dims = None, **attrs: Any) -> Tensor:
    """The first output of a new node. Inputs that are not tensors get numpy's dtypes."""
    tensor = add_node(op, [as_tensor(value) for value in inputs], attrs).outputs[0]
    tensor._dims = dims
    return tensor


def each(op: str, *inputs: Any, **attrs: Any) -> Tensor:
    """`build`, for an op that broadcasts its inputs and works on each element."""
    tensors = [as_tensor(value) for value in inputs]
    return build(op, *tensors, dims=static.broadcast(*[t._dims for t in tensors]), **attrs)


def with_shape(x: Tensor, dims: Dims) -> Tensor:
    """`x`, known to have `dims`. The run checks what cannot be checked now."""
    merged = static.merge(x._dims, dims)
    if merged == x._dims:
        return x
    return build("EnsureShape", x, dims=merged, shape=Shape.of(dims))


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """A read-only copy, with strings as `bytes`."""
    if dtype == dtypes.OBJECT:
        raise InvalidArgumentError(
            f"A zrt.Object tensor is needed, not this {type(value).__name__}, and no constant can "
            "hold one. Feed the value to zrt.placeholder(zrt.Object), or return it from a py_func."
        )
    check_plain_array(value)
    array = np.asarray(value, dtype)
    if array.dtype.kind not in "SUTO":
        return frozen_copy(array, dtypes.as_dtype(array.dtype))
    array = np.array(value, object, order="C")  # fixed-width strings drop trailing NULs
    array.reshape(-1)[:] = [_as_bytes(item) for item in array.flat]
    array.flags.writeable = False
    return array


def _as_bytes(item: Any) -> bytes:
    if isinstance(item, str | bytes):
        return item.encode() if isinstance(item, str) else bytes(item)
    raise InvalidArgumentError(
        f"A tensor cannot hold this {type(item).__name__}: {item!r:.80}. {USE_OBJECT}"
    )


def add_constant(array: Array, name: str | None = None) -> Tensor:
    """A Const node for a result of `as_array`. It ignores control dependencies."""
    # Only a top-level constant can travel through shared memory.
    scope = default_graph()._top if array.nbytes >= LARGE_CONSTANT_BYTES else current_scope()
    [tensor] = scope.add("Const", (), {"value": array, "dtype": array.dtype}, name).outputs
    tensor._dims = array.shape
    return tensor


def as_tensor(value: Any, dtype: DType | None = None) -> Tensor:
    """Convert a value to a tensor by the rules of `np.asarray(value, dtype)`."""
    if isinstance(value, Symbolic):
        return value._as_tensor() if dtype is None else cast(value._as_tensor(), dtype)
    if isinstance(value, list | tuple) and graph_of(value):
        return as_tensor(np.stack([as_tensor(item) for item in value]), dtype)
    array = as_array(value, dtype)
    if array.nbytes < LARGE_CONSTANT_BYTES or array.dtype.hasobject:
        return add_constant(array)
    # A large array that several expressions use becomes one constant.
    key, known = (id(value), array.dtype, current.device), default_graph()._large_operands
    if key not in known or not _same_bytes(known[key].op._node.attrs["value"], array):
        known[key] = add_constant(array)
    return known[key]


def cast(tensor: Tensor, dtype: DType) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    if tensor.dtype.hasobject or dtype.hasobject:
        raise _mismatch(tensor.dtype, dtype)
    if dtype == dtypes.BOOL and tensor.dtype.kind == "c":  # Cast would look at the real part only
        return each("NotEqual", tensor, np.zeros((), tensor.dtype))
    return build("Cast", tensor, dims=tensor._dims, DstT=dtype)


def is_python_data(value: Any) -> bool:
    """Whether `value` is made of Python numbers or strings, which have no dtype."""
    if isinstance(value, list | tuple):
        return all(map(is_python_data, value))
    return is_weak(value) or not hasattr(value, "dtype")


def strict_array(value: Any, dtype: DType | None) -> Array:
    """`as_array` by TensorFlow's rules: 32 bits for Python numbers, and no cast to a lower kind."""
    array = as_array(value, dtype if dtype == dtypes.OBJECT else None)
    if dtype is None:
        dtype = array.dtype
        narrow = _TENSORFLOW_DEFAULTS.get(dtype.kind, dtype) if is_python_data(value) else dtype
        if dtype.kind != "i" or np.array_equal(array.astype(narrow), array):
            dtype = narrow
    if array.size:
        check_convertible(array.dtype, dtype)
    return array if dtype == array.dtype else as_array(value, dtype)


def strict_tensor(value: Any, dtype: DType | None = None) -> Tensor:
    """`as_tensor` by TensorFlow's rules, under which a tensor is never cast."""
    if isinstance(value, list | tuple) and graph_of(value):
        if dtype is None:
            dtype = next((v.dtype for v in value if isinstance(v, Symbolic) and not v._weak), None)
        return as_tensor([strict_tensor(item, dtype) for item in value])
    if not isinstance(value, Symbolic):
        return add_constant(strict_array(value, dtype))
    if dtype is None or value.dtype in (dtype, dtypes.INVALID):
        return value._as_tensor()
    if not value._weak:
        raise _mismatch(value.dtype, dtype)
    check_convertible(value.dtype, dtype)
    return as_tensor(value, dtype)


def fitted_tensor(value: Any, dtype: DType) -> Tensor:
    """`value` as it is stored in a variable or a queue: cast, but never to a lower kind."""
    if not graph_of(value):
        return add_constant(strict_array(value, dtype))
    tensor = as_tensor(value)
    check_convertible(tensor.dtype, dtype)
    return cast(tensor, dtype)


def check_convertible(source: DType, target: DType) -> None:
    """Refuse a conversion that would drop a fraction or an imaginary part, or mix in strings."""
    if source != target and (
        source.hasobject
        or target.hasobject
        or _KINDS_BY_WIDTH[source.kind] > _KINDS_BY_WIDTH[target.kind]
    ):
        raise _mismatch(source, target)


def _mismatch(have: DType, want: DType) -> InvalidArgumentError:
    advice = "" if have.hasobject or want.hasobject else " Convert it with astype."
    if dtypes.OBJECT in (have, want):
        advice = " Convert it in a py_func."
    return InvalidArgumentError(
        f"A value of type {dtypes.name_of(have)} was given where {dtypes.name_of(want)} is needed."
        + advice
    )


def _same_bytes(a: Array, b: Array) -> bool:
    """Unlike `==`, this tells the two zeros apart and finds a NaN equal to itself."""
    return (a.shape, a.dtype) == (b.shape, b.dtype) and np.array_equal(
        a.ravel().view(np.uint8), b.ravel().view(np.uint8)
    )
