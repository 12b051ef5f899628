import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.nn.support import assert_gradient, ints, noise, run, windows
from zrt.framework.errors import InvalidArgumentError

PAIRS = {"ksize": (1, 1, 2, 1), "strides": (1, 1, 2, 1), "padding": "VALID"}
axis = st.tuples(st.integers(1, 7), st.integers(1, 5), st.integers(1, 3))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(axis, min_size=2, max_size=3))
def test_pools_and_their_gradients_ignore_padding(axes):
    lengths, sizes, strides = zip(*axes, strict=True)
    missing = [max((-(-n // step) - 1) * step + size - n, 0) for n, size, step in axes]
    pads = [(count // 2, count - count // 2) for count in missing]
    images, suffix = noise(2, *lengths, 3), "3D" * (len(axes) == 3)
    view = windows(images, sizes, strides, (1,) * len(axes), pads, np.nan)
    inside = tuple(range(-len(axes), 0))
    attrs = {"ksize": (1, *sizes, 1), "strides": (1, *strides, 1), "padding": "SAME"}

    def largest(x):
        return run(f"MaxPool{suffix}", x, **attrs)

    def average(x):
        return run(f"AvgPool{suffix}", x, **attrs)

    np.testing.assert_array_equal(largest(images), np.nanmax(view, axis=inside))
    np.testing.assert_allclose(average(images), np.nanmean(view, axis=inside))
    upstream = noise(*largest(images).shape)
    gradient = run(f"MaxPool{suffix}Grad", images, largest(images), upstream, **attrs)
    assert_gradient(largest, images, upstream, gradient)
    gradient = run(f"AvgPool{suffix}Grad", ints(*images.shape), upstream, **attrs)
    assert_gradient(average, images, upstream, gradient)


@pytest.mark.usefixtures("threads")
def test_a_large_channels_first_batch():
    images = noise(5, 16, 64, 64)
    attrs = {"ksize": (1, 1, 2, 2), "strides": (1, 1, 2, 2), "padding": "VALID"}
    expected = images.reshape(5, 16, 32, 2, 32, 2).max(axis=(3, 5))
    np.testing.assert_array_equal(run("MaxPool", images, data_format="NCHW", **attrs), expected)


def test_max_pool_across_channels():
    attrs = {"ksize": (1, 1, 1, 2), "strides": (1, 1, 1, 2), "padding": "VALID"}
    assert run("MaxPool", [[[[1, 5, 4, 2]]]], **attrs).tolist() == [[[[5, 4]]]]


@pytest.mark.parametrize(("with_batch", "places"), [(False, [0, 1]), (True, [0, 3])])
def test_argmax_is_the_first_maximum_and_routes_the_gradient(with_batch, places):
    images = np.array([7.0, 7, 1, 2]).reshape(2, 1, 2, 1)
    attrs = PAIRS | {"include_batch_in_index": with_batch}
    pooled, argmax = run("MaxPoolWithArgmax", images, **attrs)
    assert (pooled.ravel().tolist(), argmax.ravel().tolist()) == ([7, 2], places)
    assert run("MaxPoolGradWithArgmax", images, pooled, argmax, **attrs).ravel().tolist() == [
        7,
        0,
        0,
        2,
    ]
    with pytest.raises(InvalidArgumentError, match="outside"):
        run("MaxPoolGradWithArgmax", images, pooled, argmax - 1, **attrs)


def test_a_huge_window_costs_no_more_than_the_image():
    images = noise(1, 3, 3, 1)
    attrs = {"ksize": (1, 1 << 30, 1 << 30, 1), "strides": (1, 1, 1, 1), "padding": "SAME"}
    pooled = run("MaxPool", images, **attrs)
    assert (pooled == images.max()).all()
    assert run("MaxPoolGrad", images, pooled, np.ones_like(pooled), **attrs).max() == 9


def test_dilation_adds_its_filter_before_the_maximum():
    images, filters = np.array([1.0, 2, 9]).reshape(1, 1, 3, 1), [[[5.0], [0.0]]]
    attrs = {"strides": (1, 1, 1, 1), "rates": (1, 1, 1, 1), "padding": "VALID"}
    assert run("Dilation2D", images, filters, **attrs).ravel().tolist() == [6, 9]
