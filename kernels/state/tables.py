"""Lookup tables: those that are initialised once, and the mutable ones."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zrt.framework import dtypes, errors
from zrt.framework.dtypes import Array, DType
from zrt.framework.shapes import Shape
from zrt.kernels.context import Context
from zrt.kernels.indexing import blank
from zrt.kernels.registry import kernel
from zrt.kernels.state import resources
from zrt.kernels.state.buckets import Buckets
from zrt.kernels.state.resources import Handle, handle_kernel

_SCALAR = Shape(())
_HANDLE = "table_handle"
_RESOURCE = [f"{_HANDLE}: resource"]
_REF = [f"{_HANDLE}: Ref(string)"]
_MARKS = ["empty_key: key_dtype", "deleted_key: key_dtype"]
_DEFAULT_BUCKETS = 1 << 17


class TableSpec(NamedTuple):
    key_dtype: DType
    value_dtype: DType
    is_mutable: bool
    value_shape: tuple[int, ...] = ()
    key_shape: tuple[int, ...] = ()
    reserved_keys: tuple[Any, ...] = ()  # a dense table's marks for empty and deleted buckets


class Table:
    def __init__(self, spec: TableSpec, buckets: Buckets | None = None) -> None:
        self.spec = spec
        self.buckets = buckets  # of a dense table
        self.lock = threading.Lock()
        self.entries: dict[Any, Any] = {}
        self.is_ready = spec.is_mutable

    def keys_of(self, keys: Array) -> list[Any]:
        _check_dtype(keys.dtype, self.spec.key_dtype, "keys")
        found = _hashable(keys, self.spec.key_shape)
        if self.buckets and keys.ndim and len(found) != len(keys):
            raise errors.InvalidArgumentError(
                f"A dense table takes a batch of keys of shape {list(self.spec.key_shape)}, "
                f"not shape {list(keys.shape)}."
            )
        if any(reserved in found for reserved in self.spec.reserved_keys):
            raise errors.InvalidArgumentError("A table's empty or deleted key cannot be used.")
        return found

    def shape_of_values(self, keys: Array) -> tuple[int, ...]:
        return keys.shape[: keys.ndim - len(self.spec.key_shape)] + self.spec.value_shape

    def values_of(self, values: Array, shape: tuple[int, ...]) -> Sequence[Any]:
        """One item a key, sharing nothing with `values`, which must have the given shape."""
        _check_dtype(values.dtype, self.spec.value_dtype, "values")
        if values.shape != shape:
            raise errors.InvalidArgumentError(
                f"The values must have shape {list(shape)}, not {list(values.shape)}."
            )
        if self.spec.value_shape:
            return [row.copy() for row in values.reshape(-1, *self.spec.value_shape)]
        return np.ravel(values).tolist()  # type: ignore[no-any-return]

    def pairs_of(self, keys: Array, values: Array) -> Iterable[tuple[Any, Any]]:
        return zip(
            self.keys_of(keys), self.values_of(values, self.shape_of_values(keys)), strict=True
        )


def _check_dtype(used: DType, held: DType, what: str) -> None:
    if used != held:
        raise errors.InvalidArgumentError(
            f"The table's {what} are {dtypes.name_of(held)}, not {dtypes.name_of(used)}."
        )


def _hashable(keys: Array, key_shape: tuple[int, ...]) -> list[Any]:
    if not key_shape:
        return np.ravel(keys).tolist()  # type: ignore[no-any-return]
    if keys.shape[-len(key_shape) :] != key_shape:
        raise errors.InvalidArgumentError(
            f"The keys' shape, {list(keys.shape)}, must end with {list(key_shape)}."
        )
    return list(map(tuple, keys.reshape(-1, math.prod(key_shape)).tolist()))


def _value_dims(shape: Shape, *ranks: int) -> tuple[int, ...]:
    if shape.dims is None or not shape.is_known or len(shape.dims) not in ranks:
        raise errors.InvalidArgumentError(
            f"Attr 'value_shape', the default value's shape, must be fully known and of rank "
            f"{' or '.join(map(str, ranks))}, but is {shape}."
        )
    return shape.dims


def _open(
    spec: TableSpec, handle: Handle, context: Context, buckets: Buckets | None = None
) -> Handle:
    if resources.find_or_create(handle, context, Table, lambda: Table(spec, buckets)).spec != spec:
        raise errors.InvalidArgumentError(
            f"Table {handle} exists already, with another kind, types or shapes."
        )
    return handle


def _declare_scalar_table(op: str, is_mutable: bool) -> None:
    @kernel(op, outputs=_REF, stateful=True)
    @kernel(f"{op}V2", outputs=_RESOURCE, stateful=True)
    def scalar_table(
        *,
        key_dtype: DType,
        value_dtype: DType,
        container: str = "",
        shared_name: str = "",
        use_node_name_sharing: bool = False,
        node: str,
        device: str,
        context: Context,
    ) -> Handle:
        place = resources.locate(node, device, container, shared_name, use_node_name_sharing)
        return _open(TableSpec(key_dtype, value_dtype, is_mutable), Handle(*place), context)


_declare_scalar_table("HashTable", is_mutable=False)
_declare_scalar_table("MutableHashTable", is_mutable=True)


@kernel("MutableHashTableOfTensors", outputs=_REF, stateful=True)
@kernel("MutableHashTableOfTensorsV2", outputs=_RESOURCE, stateful=True)
def tensor_table(
    *,
    key_dtype: DType,
    value_dtype: DType,
    value_shape: Shape = _SCALAR,
    container: str = "",
    shared_name: str = "",
    use_node_name_sharing: bool = False,
    node: str,
    device: str,
    context: Context,
) -> Handle:
    place = resources.locate(node, device, container, shared_name, use_node_name_sharing)
    spec = TableSpec(key_dtype, value_dtype, True, _value_dims(value_shape, 1))
    return _open(spec, Handle(*place), context)


@kernel("MutableDenseHashTable", inputs=_MARKS[:1], outputs=_REF, stateful=True)
@kernel("MutableDenseHashTableV2", inputs=_MARKS, outputs=_RESOURCE, stateful=True)
def dense_table(
    *marks: Array,
    value_dtype: DType,
    value_shape: Shape = _SCALAR,
    initial_num_buckets: int = _DEFAULT_BUCKETS,
    max_load_factor: float = 0.8,
    container: str = "",
    shared_name: str = "",
    use_node_name_sharing: bool = False,
    node: str,
    device: str,
    context: Context,
) -> Handle:
    place = resources.locate(node, device, container, shared_name, use_node_name_sharing)
    buckets = Buckets(initial_num_buckets, max_load_factor)
    return _open(_dense_spec(marks, value_dtype, value_shape), Handle(*place), context, buckets)


def _dense_spec(marks: Sequence[Array], value_dtype: DType, value_shape: Shape) -> TableSpec:
    key_shape = marks[0].shape
    if len(key_shape) > 1 or marks[-1].shape != key_shape or not marks[0].size:
        raise errors.InvalidArgumentError(
            "The empty key and the deleted key must be scalars, or vectors of one length."
        )
    reserved = tuple(_hashable(mark, key_shape)[0] for mark in marks)
    if len(set(reserved)) < len(reserved):
        raise errors.InvalidArgumentError("The empty key and the deleted key must differ.")
    dims = _value_dims(value_shape, 0, 1)
    return TableSpec(marks[0].dtype, value_dtype, True, dims, key_shape, reserved)


# An anonymous table is new each time that its op runs, and ends with the step.


@kernel("AnonymousHashTable", outputs=_RESOURCE, stateful=True)
def anonymous_table(*, key_dtype: DType, value_dtype: DType, node: str, context: Context) -> Handle:
    return resources.create_for_step(Table(TableSpec(key_dtype, value_dtype, False)), node, context)


@kernel(
    "AnonymousMutableHashTable",
    "AnonymousMutableHashTableOfTensors",
    outputs=_RESOURCE,
    stateful=True,
)
def anonymous_mutable_table(
    *,
    key_dtype: DType,
    value_dtype: DType,
    value_shape: Shape = _SCALAR,
    node: str,
    context: Context,
) -> Handle:
    spec = TableSpec(key_dtype, value_dtype, True, _value_dims(value_shape, 0, 1))
    return resources.create_for_step(Table(spec), node, context)


@kernel("AnonymousMutableDenseHashTable", inputs=_MARKS, outputs=_RESOURCE, stateful=True)
def anonymous_dense_table(
    *marks: Array,
    value_dtype: DType,
    value_shape: Shape = _SCALAR,
    initial_num_buckets: int = _DEFAULT_BUCKETS,
    max_load_factor: float = 0.8,
    node: str,
    context: Context,
) -> Handle:
    spec = _dense_spec(marks, value_dtype, value_shape)
    table = Table(spec, Buckets(initial_num_buckets, max_load_factor))
    return resources.create_for_step(table, node, context)


def _find(handle: Handle, context: Context) -> Table:
    resources.refuse_if_lost(
        resources.checked(handle), context, "Table", "Initialise or restore it."
    )
    return resources.find(handle, context, Table)


def _find_ready(handle: Handle, context: Context, otherwise: type[errors.OpError]) -> Table:
    table = _find(handle, context)
    if not table.is_ready:
        raise otherwise(f"Table {handle} is not initialized. Run its initializer.")
    return table


def _find_mutable(handle: Handle, context: Context) -> Table:
    table = _find(handle, context)
    if not table.spec.is_mutable:
        raise errors.UnimplementedError(f"Table {handle} cannot change. Use a MutableHashTable.")
    return table


def _replace(
    table: Table,
    entries: dict[Any, Any],
    handle: Handle,
    context: Context,
    buckets: Buckets | None = None,
) -> None:
    with table.lock:
        context.check()
        if table.spec.is_mutable or not table.is_ready:
            table.entries, table.buckets = entries, buckets
            table.is_ready = True
        elif len(entries) != len(table.entries):  # TensorFlow compares no more than this
            raise errors.FailedPreconditionError(
                f"Table {handle} is initialized already, with different data."
            )
        handle.store(context).lost.pop(handle.key, None)


@handle_kernel("InitializeTable", _HANDLE, ["keys: Tkey", "values: Tval"])
def initialize(handle: Handle, keys: Array, values: Array, *, context: Context) -> None:
    table = resources.find(handle, context, Table)
    if table.spec.is_mutable:
        raise errors.InvalidArgumentError(f"Table {handle} is mutable: insert into it instead.")
    entries: dict[Any, Any] = {}
    for key, value in table.pairs_of(keys, values):
        first = entries.setdefault(key, value)
        if first is not value and first != value:
            raise errors.FailedPreconditionError(
                f"Key {key!r} is given two values, {first!r} and {value!r}."
            )
    _replace(table, entries, handle, context)


@handle_kernel("LookupTableImport", _HANDLE, ["keys: Tin", "values: Tout"])
def import_entries(handle: Handle, keys: Array, values: Array, *, context: Context) -> None:
    table = resources.find(handle, context, Table)
    spec = table.spec
    if not spec.is_mutable:
        initialize(handle, keys, values, context=context)
        return
    if table.buckets is None:
        _replace(table, dict(table.pairs_of(keys, values)), handle, context)
        return
    _check_dtype(keys.dtype, spec.key_dtype, "keys")
    slots = _hashable(keys.reshape(-1, *spec.key_shape), spec.key_shape)
    rows = values.reshape(-1, *spec.value_shape)
    items = table.values_of(rows, (len(slots), *spec.value_shape))
    entries = {k: v for k, v in zip(slots, items, strict=True) if k not in spec.reserved_keys}
    buckets = table.buckets.imported(slots, items, spec.reserved_keys)
    _replace(table, entries, handle, context, buckets)


def _export_buckets(table: Table, buckets: Buckets) -> tuple[Array, Array]:
    """A row of keys and a row of values for each bucket."""
    spec = table.spec
    keys = np.empty((buckets.count, math.prod(spec.key_shape)), spec.key_dtype)
    values = blank((buckets.count, math.prod(spec.value_shape)), spec.value_dtype)
    keys[:] = np.array(spec.reserved_keys[0], spec.key_dtype)

    def write(target: Array, rows: dict[int, Any]) -> None:
        items = np.array(list(rows.values()), target.dtype)
        target[list(rows)] = items.reshape(len(rows), target.shape[1])

    write(keys, buckets.keys | dict.fromkeys(buckets.removed, spec.reserved_keys[-1]))
    write(values, {at: table.entries[key] for at, key in buckets.keys.items()} | buckets.removed)
    return keys, values


@handle_kernel("LookupTableExport", _HANDLE, outputs=["keys: Tkeys", "values: Tvalues"])
def export_entries(
    handle: Handle, *, Tkeys: DType, Tvalues: DType, context: Context
) -> tuple[Array, Array]:
    table = _find_ready(handle, context, errors.AbortedError)
    spec = table.spec
    _check_dtype(Tkeys, spec.key_dtype, "keys")
    _check_dtype(Tvalues, spec.value_dtype, "values")
    with table.lock:
        if table.buckets:
            return _export_buckets(table, table.buckets)
        keys = np.array(list(table.entries), spec.key_dtype)
        values = np.array(list(table.entries.values()), spec.value_dtype)
    return keys.reshape(len(keys), *spec.key_shape), values.reshape(len(keys), *spec.value_shape)


@handle_kernel("LookupTableFind", _HANDLE, ["keys: Tin", "default_value: Tout"], ["values: Tout"])
def look_up(handle: Handle, keys: Array, default: Array, *, context: Context) -> Array:
    table = _find_ready(handle, context, errors.FailedPreconditionError)
    wanted, shape = table.keys_of(keys), table.shape_of_values(keys)
    defaults: Iterable[Any]
    if default.shape == table.spec.value_shape:
        defaults = itertools.repeat(table.values_of(default, default.shape)[0])
    else:
        defaults = each = table.values_of(default, shape)
        if each and (table.buckets or not table.spec.is_mutable):  # these use only the first
            defaults = itertools.repeat(each[0])
    with table.lock:
        found = list(map(table.entries.get, wanted, defaults))
    return np.array(found, table.spec.value_dtype).reshape(shape)


@handle_kernel("LookupTableInsert", _HANDLE, ["keys: Tin", "values: Tout"])
def insert(handle: Handle, keys: Array, values: Array, *, context: Context) -> None:
    table = _find_mutable(handle, context)
    pairs = table.pairs_of(keys, values)
    with table.lock:
        context.check()
        if table.buckets is None:
            table.entries.update(pairs)
            return
        table.buckets.reserve(len(keys) if keys.ndim else 1)
        for key, value in pairs:
            if key not in table.entries:
                table.buckets.add(key)
            table.entries[key] = value


@kernel("LookupTableRemoveV2", inputs=[f"{_HANDLE}: resource", "keys: Tin"], stateful=True)
def remove(handle: Handle, keys: Array, *, context: Context) -> None:
    table = _find_mutable(handle, context)
    unwanted = table.keys_of(keys)
    with table.lock:
        context.check()
        for key in unwanted:
            value = table.entries.pop(key, None)
            if table.buckets and value is not None:
                table.buckets.remove(key, value)


@handle_kernel("LookupTableSize", _HANDLE, outputs=["size: int64"])
def size_of(handle: Handle, *, context: Context) -> np.int64:
    table = _find(handle, context)
    with table.lock:
        return np.int64(len(table.entries))
