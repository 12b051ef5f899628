"""A model's signatures: its named functions, with their inputs and outputs."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from zrt.formats.files import listing
from zrt.framework import dtypes, errors, tensor_proto
from zrt.framework.attrs import shape_from_proto
from zrt.framework.dtypes import DType
from zrt.framework.shapes import Shape
from zrt.proto.graph_pb2 import TensorProto
from zrt.proto.meta_graph_pb2 import SignatureDef, TensorInfo

_SPARSE_PARTS = ("indices", "values", "dense_shape")


@dataclass(frozen=True)
class Port:
    """An input or output. `tensors` is one name, or a tuple for a sparse or composite value."""

    tensors: str | tuple[str, ...]
    dtype: DType
    shape: Shape

    @classmethod
    def from_proto(cls, info: TensorInfo) -> Port:
        try:
            dtype = dtypes.from_enum(info.dtype)
        except errors.UnimplementedError:
            dtype = dtypes.INVALID  # The model's other signatures may still run.
        names = _tensor_names(info)
        is_plain = info.WhichOneof("encoding") in ("name", None)
        return cls(names[0] if is_plain else names, dtype, shape_from_proto(info.tensor_shape))

    def __str__(self) -> str:
        if isinstance(self.tensors, tuple):
            return f"a tuple of {len(self.tensors)} arrays"
        return f"{dtypes.name_of(self.dtype)}, shape {self.shape}"


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    defaults: Mapping[str, TensorProto]

    @classmethod
    def from_proto(cls, name: str, proto: SignatureDef) -> Signature:
        inputs, outputs = (
            {key: Port.from_proto(infos[key]) for key in sorted(infos)}
            for infos in (proto.inputs, proto.outputs)
        )
        # Copies, since a part of a proto keeps all of it in memory.
        defaults = {key: copy.copy(value) for key, value in proto.defaults.items()}
        return cls(name, inputs, outputs, defaults)

    def input_tensors(self) -> tuple[str, ...]:
        return _flat_names(self.inputs)

    def output_tensors(self) -> tuple[str, ...]:
        return _flat_names(self.outputs)

    def fetches(self) -> dict[str, str | tuple[str, ...]]:
        return {key: port.tensors for key, port in self.outputs.items()}

    def feeds(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Values by input name, as values by tensor name."""
        for key in values:
            if key not in self.inputs:
                raise errors.InvalidArgumentError(
                    f"Signature '{self.name}' has no input '{key}'."
                    f"{errors.suggest(key, self.inputs)} Its inputs: {listing(list(self.inputs))}."
                )
        missing = [key for key in self.inputs if key not in values and key not in self.defaults]
        if missing:
            wanted = ", ".join(f"'{key}' ({self.inputs[key]})" for key in missing)
            raise errors.InvalidArgumentError(f"Signature '{self.name}' needs input {wanted}.")
        feeds = {}
        for key, port in self.inputs.items():
            value = values[key] if key in values else tensor_proto.to_array(self.defaults[key])
            if isinstance(port.tensors, str):
                feeds[port.tensors] = value
            else:
                feeds.update(zip(port.tensors, self._parts(key, value), strict=True))
        return feeds

    def _parts(self, key: str, value: Any) -> tuple[Any, ...]:
        port = self.inputs[key]
        if all(hasattr(value, part) for part in _SPARSE_PARTS):
            value = [getattr(value, part) for part in _SPARSE_PARTS]
        if not isinstance(value, tuple | list) or len(value) != len(port.tensors):
            raise errors.InvalidArgumentError(
                f"Input '{key}' of signature '{self.name}' takes {port}: (indices, values, "
                "dense_shape) for a sparse tensor, (flat_values, *row_splits) for a ragged one."
            )
        return tuple(value)


def find_signature(signatures: Mapping[str, Signature], name: str) -> Signature:
    if name not in signatures:
        raise errors.NotFoundError(
            f"The model has no signature {name!r}.{errors.suggest(str(name), signatures)} "
            f"Its signatures: {listing(list(signatures))}."
        )
    return signatures[name]


def _flat_names(ports: Mapping[str, Port]) -> tuple[str, ...]:
    groups = ([p.tensors] if isinstance(p.tensors, str) else p.tensors for p in ports.values())
    return tuple(dict.fromkeys(name for group in groups for name in group))


def _tensor_names(info: TensorInfo) -> tuple[str, ...]:
    if info.HasField("composite_tensor"):
        components = info.composite_tensor.components
        return tuple(name for component in components for name in _tensor_names(component))
    names = [info.name]
    if info.HasField("coo_sparse"):
        names = [getattr(info.coo_sparse, f"{part}_tensor_name") for part in _SPARSE_PARTS]
    # Without a port, a fetch would run the op and give nothing. An op's entry has no dtype.
    return tuple(name if ":" in name or not info.dtype else f"{name}:0" for name in names)
