"""The geometry of sliding windows, for any number of spatial axes.

Past `Layout`, every tensor is channels-last: [batch, *spatial, channels].
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError, UnimplementedError
from zrt.kernels.nn.operands import check_rank

Index: TypeAlias = tuple[slice, ...]
Pads: TypeAlias = tuple[tuple[int, int], ...]

_CHANNELS_FIRST = {4: "NCHW", 5: "NCDHW"}
_CHANNELS_LAST = {4: "NHWC", 5: "NDHWC"}


class Layout(NamedTuple):
    """Where an op's tensors and attrs keep their channels."""

    rank: int
    channels_first: bool = False

    @classmethod
    def of(cls, data_format: str, rank: int) -> Layout:
        known = (_CHANNELS_LAST[rank], _CHANNELS_FIRST[rank])
        if data_format not in known:
            raise InvalidArgumentError(
                f"Attr 'data_format' is {data_format!r}; use {' or '.join(known)}."
            )
        return cls(rank, data_format == known[1])

    def enter(self, name: str, tensor: Array) -> Array:
        check_rank(name, tensor, self.rank)
        return tensor.transpose(0, *range(2, self.rank), 1) if self.channels_first else tensor

    def leave(self, tensor: Array) -> Array:
        return tensor.transpose(0, -1, *range(1, self.rank - 1)) if self.channels_first else tensor

    def order(self, name: str, values: Sequence[int]) -> tuple[int, ...]:
        """Values that are given for every axis, in channels-last order."""
        if len(values) != self.rank:
            raise InvalidArgumentError(f"'{name}' is {list(values)}; it needs {self.rank} values.")
        return (values[0], *values[2:], values[1]) if self.channels_first else tuple(values)

    def spatial(self, name: str, values: Sequence[int]) -> tuple[int, ...]:
        batch, *spatial, channels = self.order(name, values)
        if batch != 1 or channels != 1:
            raise UnimplementedError(
                f"'{name}' is {list(values)}; it must be 1 for the batch and the channels."
            )
        return tuple(spatial)

    def padding(self, padding: str, explicit: Sequence[int] = ()) -> Pads | str:
        """SAME, VALID, or what goes before and after each spatial axis."""
        if padding in ("SAME", "VALID") and not explicit:
            return padding
        if padding != "EXPLICIT":
            raise InvalidArgumentError(
                f"Attr 'padding' is {padding!r}; use SAME or VALID, "
                "or EXPLICIT where there are 'explicit_paddings'."
            )
        if len(explicit) == 2 * self.rank and min(explicit) >= 0:
            ends = (self.order("explicit_paddings", explicit[end::2]) for end in (0, 1))
            batch, *spatial, channels = zip(*ends, strict=True)
            if batch == channels == (0, 0):
                return tuple(spatial)
        raise InvalidArgumentError(
            f"Attr 'explicit_paddings' is {list(explicit)}; it needs two values an axis, "
            "none negative, and 0 for the batch and the channels."
        )


class Axis(NamedTuple):
    """How a window moves along one spatial axis."""

    length: int  # of the input, unpadded
    size: int
    stride: int
    dilation: int
    before: int  # padding
    places: int  # the length of the output

    def reach(self, first: int, stop: int) -> tuple[int, int]:
        """The input range that outputs `first` to `stop` read. It may run into the padding."""
        end = (stop - 1) * self.stride + (self.size - 1) * self.dilation + 1
        return first * self.stride - self.before, end - self.before

    def taps(self) -> list[tuple[int, slice, slice]]:
        """Offsets in the window, with the outputs where they miss the padding, and their inputs."""
        found = []
        last_start = (self.places - 1) * self.stride - self.before
        lowest = max(0, -(last_start // self.dilation))
        beyond = min(self.size, (self.length - 1 + self.before) // self.dilation + 1)
        for tap in range(lowest, beyond):
            shift = tap * self.dilation - self.before
            first = max(0, -(shift // self.stride))
            stop = min(self.places, (self.length - 1 - shift) // self.stride + 1)
            if first < stop:
                start, end = first * self.stride + shift, (stop - 1) * self.stride + shift + 1
                found.append((tap, slice(first, stop), slice(start, end, self.stride)))
        return found


Window: TypeAlias = tuple[Axis, ...]


class Motion(NamedTuple):
    """The part of a window that attrs fix before any shape is known."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Pads | str

    @classmethod
    def of(
        cls,
        layout: Layout,
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int] = (),
        dilations: Sequence[int] = (),
    ) -> Motion:
        return cls(
            layout.spatial("strides", strides),
            layout.spatial("dilations", dilations or (1,) * layout.rank),
            layout.padding(padding, explicit_paddings),
        )

    def window(self, lengths: Sequence[int], sizes: Sequence[int]) -> Window:
        if min(*sizes, *self.strides, *self.dilations) < 1:
            raise InvalidArgumentError(
                f"Window sizes {list(sizes)}, strides {list(self.strides)} and dilations "
                f"{list(self.dilations)} must all be positive."
            )
        return tuple(map(self._axis, range(len(sizes)), lengths, sizes))

    def _axis(self, index: int, length: int, size: int) -> Axis:
        stride, dilation = self.strides[index], self.dilations[index]
        span = (size - 1) * dilation + 1
        if self.padding == "SAME":
            places = -(-length // stride)
            before = max(0, (places - 1) * stride + span - length) // 2
        else:
            before, after = (0, 0) if isinstance(self.padding, str) else self.padding[index]
            room = before + length + after - span + stride
            if room <= -stride:
                raise InvalidArgumentError(
                    f"A window that spans {span} does not fit in {before + length + after}."
                )
            places = max(room, 0) // stride
        return Axis(length, size, stride, dilation, before, places)


def output_shape(batch: int, window: Window, channels: int) -> tuple[int, ...]:
    return (batch, *[axis.places for axis in window], channels)


def taps(window: Window) -> Iterator[tuple[tuple[int, ...], Index, Index]]:
    """`Axis.taps` over all axes at once, in row-major order. The indices span the batch."""
    for combination in itertools.product(*(axis.taps() for axis in window)):
        tap, outputs, inputs = zip(*combination, strict=True)
        yield tap, (slice(None), *outputs), (slice(None), *inputs)
