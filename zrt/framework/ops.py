"""Op definitions: what an op takes and gives, and the function that computes it."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from zrt.framework import dtypes
from zrt.framework.dtypes import DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.graph import Attrs

MAX_LIST_LENGTH = 1 << 20

_SPEC = re.compile(
    r"(?P<name>\w+): (?:(?P<count>\w+) \* )?(?:(?P<wrapper>Ref|list)\()?(?P<type>\w+)\)?"
)


class ArgDef(Struct, frozen=True):
    """An input or output: `x: T`, `axis: int32`, `xs: N * T`, `xs: list(Tin)` or `v: Ref(T)`."""

    name: str
    fixed_type: DType | None
    type_attr: str
    count_attr: str | None
    is_mixed_list: bool
    is_ref: bool

    @classmethod
    def parse(cls, spec: str) -> ArgDef:
        match = _SPEC.fullmatch(spec)
        if match is None:
            raise ValueError(f"malformed argument spec {spec!r}")
        name, count, wrapper, kind = match.groups()
        return cls(name, dtypes.BY_NAME.get(kind), kind, count, wrapper == "list", wrapper == "Ref")

    @property
    def is_list(self) -> bool:
        return self.is_mixed_list or self.count_attr is not None

    def count(self, attrs: Attrs) -> int:
        if self.is_mixed_list:
            return len(_attr(attrs, self.type_attr, tuple))
        if self.count_attr is None:
            return 1
        count: int = _attr(attrs, self.count_attr, int)
        if not 0 <= count <= MAX_LIST_LENGTH:
            raise InvalidArgumentError(
                f"Attr '{self.count_attr}' is {count}; it must be from 0 to {MAX_LIST_LENGTH}."
            )
        return count

    def types(self, attrs: Attrs) -> tuple[DType, ...]:
        if self.is_mixed_list:
            types = _attr(attrs, self.type_attr, tuple)
        elif self.fixed_type is None:
            types = (_attr(attrs, self.type_attr, object),) * self.count(attrs)
        else:
            return (self.fixed_type,) * self.count(attrs)
        if not all(map(dtypes.is_dtype, types)):
            raise InvalidArgumentError(f"Attr '{self.type_attr}' must hold dtypes.")
        return tuple(types)


def _attr(attrs: Attrs, name: str, kind: type) -> Any:
    if name not in attrs:
        raise InvalidArgumentError(f"Attr '{name}' is missing.")
    if not isinstance(attrs[name], kind):
        raise InvalidArgumentError(f"Attr '{name}' has the wrong type: {attrs[name]!r}.")
    return attrs[name]


@dataclass(frozen=True)
class OpDef:
    name: str
    inputs: tuple[ArgDef, ...]
    outputs: tuple[ArgDef, ...]
    kernel: Callable[..., Any] | None = None  # None: the planner or the generated code does it
    keywords: tuple[str, ...] = ()  # the kernel's keyword-only parameters
    defaults: Mapping[str, Any] = field(default_factory=dict)
    stateful: bool = False  # never folded, merged with a duplicate, or dropped from a body
    blocking: bool = False  # may wait for another op, or run for as long as it likes
    heavy: bool = False  # worth a worker of its own, when placement is left to zrt

    @functools.cached_property
    def has_lists(self) -> bool:
        return any(arg.is_list for arg in (*self.inputs, *self.outputs))

    def output_types(self, attrs: Attrs) -> tuple[DType, ...]:
        return tuple(dtype for arg in self.outputs for dtype in arg.types(attrs))

    def input_types(self, attrs: Attrs) -> tuple[DType, ...]:
        return tuple(dtype for arg in self.inputs for dtype in arg.types(attrs))

    def complete(self, attrs: Attrs, given: Sequence[DType]) -> dict[str, Any]:
        """`attrs`, with what is missing taken from the inputs' types and from the defaults.

        An input whose type is not known is given as `dtypes.INVALID`.
        """
        full = dict(attrs)
        lists = [arg for arg in self.inputs if arg.is_list]
        start = 0
        for arg in self.inputs:
            if arg.is_list and len(lists) == 1:
                length = max(len(given) - len(self.inputs) + 1, 0)
                if arg.count_attr:
                    full.setdefault(arg.count_attr, length)
                else:
                    full.setdefault(arg.type_attr, tuple(given[start : start + length]))
            elif arg.is_list:
                sized_by = arg.count_attr or arg.type_attr
                full.setdefault(sized_by, self.defaults.get(sized_by, 0 if arg.count_attr else ()))
            count = arg.count(full)
            if arg.fixed_type is None and not arg.is_mixed_list and arg.type_attr not in full:
                known = (t for t in given[start : start + count] if t != dtypes.INVALID)
                full[arg.type_attr] = next(known, self.defaults.get(arg.type_attr, dtypes.INVALID))
            start += count
        if start != len(given):
            raise InvalidArgumentError(f"It takes {start} inputs but has {len(given)}.")
        return {**self.defaults, **full}

    def check_inputs(self, attrs: Attrs, given: Sequence[DType]) -> None:
        for index, (want, have) in enumerate(zip(self.input_types(attrs), given, strict=True)):
            if want != have and dtypes.INVALID not in (want, have):
                raise InvalidArgumentError(
                    f"Input {index} has type {dtypes.name_of(have)}, "
                    f"but {dtypes.name_of(want)} is needed."
                )


def group(args: Sequence[ArgDef], attrs: Attrs, flat: Sequence[Any]) -> list[Any]:
    """One entry an argument: the item, or the list of items, that `flat` has for it."""
    grouped: list[Any] = []
    start = 0
    for arg in args:
        count = arg.count(attrs)
        grouped.append(list(flat[start : start + count]) if arg.is_list else flat[start])
        start += count
    return grouped


def per_port(args: Sequence[ArgDef], attrs: Attrs) -> list[ArgDef]:
    """The argument to which each input or output belongs."""
    return [arg for arg in args for _ in range(arg.count(attrs))]
