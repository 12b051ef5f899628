"""Max and average pooling, and their gradients."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zrt.framework.dtypes import INT64, Array, DType, is_float
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.blas import spans
from zrt.kernels.math.precision import widen
from zrt.kernels.nn.operands import check_rank, check_shape, sizes_in
from zrt.kernels.nn.windows import Axis, Layout, Motion, Window, output_shape, taps
from zrt.kernels.parallel import for_each
from zrt.kernels.registry import kernel

_PART_BYTES = 1 << 20


class Pool(NamedTuple):
    """A pool's attrs, with its forward and gradient computations."""

    layout: Layout
    motion: Motion
    sizes: tuple[int, ...]

    @classmethod
    def of(
        cls,
        rank: int,
        data_format: str,
        ksize: Sequence[int],
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int] = (),
    ) -> Pool:
        layout = Layout.of(data_format, rank)
        motion = Motion.of(layout, strides, padding, explicit_paddings)
        return cls(layout, motion, layout.spatial("ksize", ksize))

    def maximum(self, images: Array) -> Array:
        images = self.layout.enter("The input", images)
        result = _reduce(np.fmax, _lowest(images.dtype), widen(images), self._window(images))
        return self.layout.leave(result).astype(images.dtype, copy=False)

    def average(self, images: Array) -> Array:
        images = self.layout.enter("The input", images)
        window = self._window(images)
        result = _reduce(np.add, 0, widen(images), window)
        result /= _counts(window, result.dtype)
        return self.layout.leave(result).astype(images.dtype, copy=False)

    def argmax(self, images: Array) -> Array:
        """Where in channels-last `images`, flattened, each window has its first maximum."""
        window = self._window(images)
        shape = output_shape(len(images), window, images.shape[-1])
        best, found = np.empty(shape, images.dtype), np.full(shape, -1)
        places = np.arange(images.size).reshape(images.shape)
        for _, outputs, inputs in taps(window):
            better = (images[inputs] > best[outputs]) | (found[outputs] < 0)
            np.copyto(best[outputs], images[inputs], where=better)
            np.copyto(found[outputs], places[inputs], where=better)
        return found

    def maximum_gradient(self, images: Array, pooled: Array, gradient: Array) -> Array:
        images = self.layout.enter("orig_input", images)
        places = self.argmax(widen(images))
        self._like_output("orig_output", pooled, places.shape)
        gradient = self._like_output("grad", gradient, places.shape)
        return self.layout.leave(_add_at(images.shape, places, gradient))

    def maximum_second_gradient(self, images: Array, pooled: Array, gradient: Array) -> Array:
        check_shape("grad", gradient, images.shape)
        places = self.argmax(widen(self.layout.enter("orig_input", images)))
        self._like_output("orig_output", pooled, places.shape)
        return self.layout.leave(self.layout.enter("grad", gradient).take(places))

    def average_gradient(self, sizes: Array, gradient: Array) -> Array:
        shape = self.layout.order("sizes", sizes_in("orig_input_shape", sizes, self.layout.rank))
        window = self.motion.window(shape[1:-1], self.sizes)
        gradient = self._like_output("grad", gradient, output_shape(shape[0], window, shape[-1]))
        shares = widen(gradient) / _counts(window, widen(gradient[:0]).dtype)
        for index, axis in enumerate(window, 1):
            spread = np.zeros((*shape[: index + 1], *shares.shape[index + 1 :]), shares.dtype)
            target, source = spread.swapaxes(0, index), shares.swapaxes(0, index)
            for _, outputs, inputs in axis.taps():
                target[inputs] += source[outputs]
            shares = spread
        return self.layout.leave(shares).astype(gradient.dtype, copy=False)

    def _window(self, images: Array) -> Window:
        padding = self.motion.padding
        if not isinstance(padding, str) and any(
            max(pads) >= size for pads, size in zip(padding, self.sizes, strict=True)
        ):
            raise InvalidArgumentError(
                f"The padding {list(padding)} must be smaller than the window {list(self.sizes)}."
            )
        return self.motion.window(images.shape[1:-1], self.sizes)

    def _like_output(self, name: str, tensor: Array, shape: tuple[int, ...]) -> Array:
        tensor = self.layout.enter(name, tensor)
        check_shape(f"{name}, channels last,", tensor, shape)
        return tensor


def _lowest(dtype: DType) -> Any:
    return (
        np.nextafter(dtype.type(-np.inf), dtype.type(0)) if is_float(dtype) else np.iinfo(dtype).min
    )


def _reduce(combine: np.ufunc, initial: Any, images: Array, window: Window) -> Array:
    """Reduce every window, an axis at a time."""
    result = np.empty(output_shape(len(images), window, images.shape[-1]), images.dtype)

    def run(batch: slice) -> None:
        part = images[batch]
        for index, axis in enumerate(window, 1):
            shape = (*part.shape[:index], axis.places, *part.shape[index + 1 :])
            reduced = result[batch] if index == len(window) else np.empty(shape, part.dtype)
            _reduce_axis(
                combine, initial, part.swapaxes(0, index), axis, reduced.swapaxes(0, index)
            )
            part = reduced

    if result.size:
        for_each(run, spans(len(images), images.nbytes // _PART_BYTES))
    return result


def _reduce_axis(combine: np.ufunc, initial: Any, source: Array, axis: Axis, out: Array) -> None:
    if axis.places < axis.size:
        for place in range(axis.places):
            start, end = axis.reach(place, place + 1)
            combine.reduce(source[max(start, 0) : end], out=out[place], initial=initial)
    else:
        out.fill(initial)
        for _, outputs, inputs in axis.taps():
            combine(out[outputs], source[inputs], out=out[outputs])


def _counts(window: Window, dtype: DType) -> Array:
    """How many pixels of each window are not padding: [*outputs, 1]."""
    counts = []
    for axis in window:
        starts = np.arange(axis.places) * axis.stride - axis.before
        counts.append(np.minimum(starts + axis.size, axis.length) - np.maximum(starts, 0))
    product: Array = functools.reduce(np.multiply.outer, counts)
    return product.astype(dtype)[..., None]


def _add_at(shape: tuple[int, ...], places: Array, values: Array) -> Array:
    wide = widen(values)
    sums = np.zeros(math.prod(shape), wide.dtype)
    np.add.at(sums, places.ravel(), wide.ravel())
    return sums.reshape(shape).astype(values.dtype, copy=False)


def _declare(name: str, rank: int, inputs: list[str], run: Callable[..., Array]) -> None:
    channels_last = "NHWC" if rank == 4 else "NDHWC"

    @kernel(name, inputs=inputs, outputs=["output: T"])
    def pool(
        *operands: Array,
        ksize: Sequence[int],
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int] = (),
        data_format: str = channels_last,
    ) -> Array:
        attrs = data_format, ksize, strides, padding, explicit_paddings
        return run(Pool.of(rank, *attrs), *operands)


_FORWARD = ["orig_input: T", "orig_output: T"]
_FORWARD_3D = ["orig_input: TInput", "orig_output: TInput"]
_declare("MaxPool3D", 5, ["input: T"], Pool.maximum)
_declare("MaxPoolGrad", 4, [*_FORWARD, "grad: T"], Pool.maximum_gradient)
_declare("MaxPool3DGrad", 5, [*_FORWARD_3D, "grad: T"], Pool.maximum_gradient)
_declare("MaxPoolGradGrad", 4, [*_FORWARD, "grad: T"], Pool.maximum_second_gradient)
_declare("MaxPool3DGradGrad", 5, [*_FORWARD, "grad: T"], Pool.maximum_second_gradient)
_declare("AvgPool", 4, ["value: T"], Pool.average)
_declare("AvgPool3D", 5, ["input: T"], Pool.average)
_declare("AvgPoolGrad", 4, ["orig_input_shape: int32", "grad: T"], Pool.average_gradient)
_declare("AvgPool3DGrad", 5, ["orig_input_shape: int32", "grad: T"], Pool.average_gradient)


@kernel("MaxPool", inputs=["input: T"], outputs=["output: T"])
def max_pool(
    images: Array,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
) -> Array:
    is_across_channels = tuple(ksize[:-1]) == (1, 1, 1) and ksize[-1] != 1
    if data_format == "NHWC" and ksize == strides and is_across_channels:
        check_rank("The input", images, 4)  # this pools across channels, as maxout does
        groups = images.shape[-1] // ksize[-1]
        return np.asarray(images.reshape(*images.shape[:-1], groups, ksize[-1]).max(axis=-1))
    return Pool.of(4, data_format, ksize, strides, padding, explicit_paddings).maximum(images)


@kernel("MaxPoolV2", inputs=["input: T", "ksize: int32", "strides: int32"], outputs=["output: T"])
def max_pool_v2(
    images: Array, ksize: Array, strides: Array, *, padding: str, data_format: str = "NHWC"
) -> Array:
    sizes, steps = sizes_in("ksize", ksize, 4), sizes_in("strides", strides, 4)
    return max_pool(images, ksize=sizes, strides=steps, padding=padding, data_format=data_format)


@kernel(
    "MaxPoolGradV2",
    inputs=[*_FORWARD, "grad: T", "ksize: int32", "strides: int32"],
    outputs=["output: T"],
)
def max_pool_grad_v2(
    images: Array,
    pooled: Array,
    gradient: Array,
    ksize: Array,
    strides: Array,
    *,
    padding: str,
    data_format: str = "NHWC",
) -> Array:
    sizes, steps = sizes_in("ksize", ksize, 4), sizes_in("strides", strides, 4)
    return Pool.of(4, data_format, sizes, steps, padding).maximum_gradient(images, pooled, gradient)


@kernel("MaxPoolWithArgmax", inputs=["input: T"], outputs=["output: T", "argmax: Targmax"])
def max_pool_with_argmax(
    images: Array,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    Targmax: DType = INT64,
    include_batch_in_index: bool = False,
) -> tuple[Array, Array]:
    pool = Pool.of(4, "NHWC", ksize, strides, padding)
    places = pool.argmax(widen(pool.layout.enter("input", images)))
    pooled = images.take(places)
    if not include_batch_in_index:
        places %= math.prod(images.shape[1:])
    return pooled, places.astype(Targmax, copy=False)


@kernel(
    "MaxPoolGradWithArgmax",
    inputs=["input: T", "grad: T", "argmax: Targmax"],
    outputs=["output: T"],
)
def max_pool_grad_with_argmax(
    images: Array,
    gradient: Array,
    places: Array,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    include_batch_in_index: bool = False,
) -> Array:
    pool = Pool.of(4, "NHWC", ksize, strides, padding)
    window = pool.motion.window(pool.layout.enter("input", images).shape[1:-1], pool.sizes)
    check_shape("grad", gradient, output_shape(len(images), window, images.shape[-1]))
    check_shape("argmax", places, gradient.shape)
    if not include_batch_in_index:
        places = places + np.arange(len(images)).reshape(-1, 1, 1, 1) * math.prod(images.shape[1:])
    if places.size and not 0 <= places.min() <= places.max() < images.size:
        raise InvalidArgumentError("argmax points outside the input.")
    return _add_at(images.shape, places, gradient)


@kernel("Dilation2D", inputs=["input: T", "filter: T"], outputs=["output: T"])
def dilation_2d(
    images: Array, filters: Array, *, strides: Sequence[int], rates: Sequence[int], padding: str
) -> Array:
    """A max pool that first adds `filters` to each window."""
    check_rank("input", images, 4)
    check_shape("filter", filters, (*filters.shape[:2], images.shape[-1]))
    motion = Motion.of(Layout(4), strides, padding, dilations=rates)
    window = motion.window(images.shape[1:-1], filters.shape[:2])
    shape = output_shape(len(images), window, images.shape[-1])
    result = np.full(shape, _lowest(images.dtype), images.dtype)
    for tap, outputs, inputs in taps(window):
        np.fmax(result[outputs], images[inputs] + filters[tap], out=result[outputs])
    return result
