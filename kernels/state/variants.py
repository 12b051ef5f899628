"""`variant` values, which are immutable Python objects, and the ops of the simplest: Optional."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import Array, DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import Shape
from zrt.kernels.boxing import map_items
from zrt.kernels.context import Memory, ResourceKey
from zrt.kernels.indexing import blank
from zrt.kernels.registry import kernel
from zrt.kernels.state import elements, resources
from zrt.kernels.state.resources import Handle, Lifetime, Opaque

Kind = TypeVar("Kind", bound="Variant")


class Variant(Opaque):
    """A container of tensors. Gradients need its zero, and each kind defines `+`."""

    __slots__ = ()
    dtype: ClassVar[DType] = dtypes.VARIANT

    def map(self, function: Callable[[Any], Any]) -> Self:
        raise NotImplementedError

    def zeros_like(self) -> Self:
        return self.map(_zeros_like)

    def retained(self, memory: Memory) -> Self:
        return self.map(lambda item: resources.retained(item, memory))


def _zeros_like(item: Any) -> Any:
    if isinstance(item, Opaque):
        return item.zeros_like() if isinstance(item, Variant) else item
    if dtypes.is_opaque(item.dtype):
        return map_items(_zeros_like, item)
    return blank(item.shape, item.dtype)


def add_items(left: Any, right: Any) -> Any:
    if left.shape != right.shape or left.dtype != right.dtype:
        raise InvalidArgumentError(
            f"Cannot add elements {dtypes.name_of(left.dtype)}{list(left.shape)} "
            f"and {dtypes.name_of(right.dtype)}{list(right.shape)}."
        )
    return map_items(operator.add, left, right) if left.dtype.names else left + right


def expect(value: Any, kind: type[Kind]) -> Kind:
    if type(value) is not kind:
        raise InvalidArgumentError(f"It needs a {kind.__name__}, not a {type(value).__name__}.")
    return value


@dataclass(frozen=True, slots=True, eq=False)
class Optional(Variant):
    components: tuple[Any, ...] | None = None

    def map(self, function: Callable[[Any], Any]) -> Optional:
        return self if self.components is None else Optional(tuple(map(function, self.components)))

    def __add__(self, other: Any) -> Optional:
        left, right = self.components, expect(other, Optional).components
        if left is None and right is None:
            return self
        if left is None or right is None or len(left) != len(right):
            raise InvalidArgumentError("Cannot add optionals that hold different components.")
        return Optional(tuple(map(add_items, left, right)))


def filler(dims: Sequence[int], dtype: DType) -> Any:
    """Zeros, or the nearest thing that the type has."""
    if dtype == dtypes.RESOURCE:
        return Handle(ResourceKey("", "", "placeholder"), Lifetime.STEP)
    return Optional() if dtype == dtypes.VARIANT else blank(dims, dtype)


@kernel("OptionalNone", outputs=["optional: variant"])
def optional_none() -> Optional:
    return Optional()


@kernel(
    "OptionalFromValue", inputs=["components: list(Toutput_types)"], outputs=["optional: variant"]
)
def optional_from_value(components: Sequence[Any]) -> Optional:
    return Optional(tuple(components))


@kernel("OptionalHasValue", inputs=["optional: variant"], outputs=["has_value: bool"])
def optional_has_value(optional: Optional) -> np.bool_:
    return np.bool_(expect(optional, Optional).components is not None)


@kernel(
    "OptionalGetValue", inputs=["optional: variant"], outputs=["components: list(output_types)"]
)
def optional_get_value(
    optional: Optional, *, output_types: Sequence[DType], output_shapes: Sequence[Shape]
) -> Sequence[Any]:
    components = expect(optional, Optional).components
    if components is None:
        raise InvalidArgumentError("The optional has no value.")
    if len(components) != len(output_types):
        raise InvalidArgumentError(
            f"The optional has {len(components)} components, not {len(output_types)}."
        )
    for component, dtype, shape in zip(components, output_types, output_shapes, strict=True):
        elements.check_element_dtype(component.dtype, dtype)
        elements.check_element_shape(shape, component.shape)
    return components


@kernel("FakeParam", outputs=["output: dtype"])
def fake_param(*, dtype: DType, shape: Shape) -> Any:
    """Stands, in one branch of a cond, for a value that only the other branch makes."""
    return filler([max(size, 0) for size in shape.dims or ()], dtype)


@kernel("ToBool", inputs=["input: T"], outputs=["output: bool"])
def to_bool(value: Array) -> np.bool_:
    return np.bool_(value.size > 0 if value.ndim else bool(value))
