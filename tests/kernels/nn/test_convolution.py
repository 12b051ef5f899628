import tracemalloc

import numpy as np
import pytest
import threadpoolctl
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.nn.support import assert_gradient, convolution, ints, noise, run, windows
from zrt.framework.errors import InvalidArgumentError, UnimplementedError

UNIT = {"strides": (1, 1, 1, 1), "padding": "SAME"}
small = st.integers(1, 3)
pad = st.tuples(st.integers(0, 3), st.integers(0, 3))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.tuples(small, small),
    st.tuples(small, small),
    st.tuples(small, small),
    st.tuples(pad, pad),
    st.tuples(small, small, small),
    st.booleans(),
)
def test_conv2d_and_its_gradients(sizes, strides, dilations, pads, depths, channels_first):
    groups, depth, outputs = depths
    images, filters = noise(2, 7, 8, groups * depth), noise(*sizes, depth, groups * outputs)
    expected = convolution(images, filters, strides, dilations, pads)
    order = (0, 3, 1, 2) if channels_first else (0, 1, 2, 3)
    images, expected = images.transpose(order), expected.transpose(order)
    attrs = {
        "strides": tuple((1, *strides, 1)[axis] for axis in order),
        "dilations": tuple((1, *dilations, 1)[axis] for axis in order),
        "padding": "EXPLICIT",
        "explicit_paddings": sum((((0, 0), *pads, (0, 0))[axis] for axis in order), ()),
        "data_format": "NCHW" if channels_first else "NHWC",
    }
    np.testing.assert_allclose(run("Conv2D", images, filters, **attrs), expected, atol=1e-12)
    upstream = noise(*expected.shape)
    to_images = run("Conv2DBackpropInput", ints(*images.shape), filters, upstream, **attrs)
    to_filters = run("Conv2DBackpropFilter", images, ints(*filters.shape), upstream, **attrs)
    assert_gradient(lambda x: run("Conv2D", x, filters, **attrs), images, upstream, to_images)
    assert_gradient(lambda f: run("Conv2D", images, f, **attrs), filters, upstream, to_filters)


@pytest.mark.parametrize("multiplier", [1, 2])
def test_depthwise_and_its_gradients(multiplier):
    op, attrs = "DepthwiseConv2dNative", {"strides": (1, 2, 2, 1), "padding": "SAME"}
    images, filters = noise(2, 6, 5, 3), noise(3, 3, 3, multiplier)
    view = windows(images, (3, 3), (2, 2), (1, 1), [(0, 1), (1, 1)], 0)
    expected = np.einsum("bhwcij,ijcm->bhwcm", view, filters).reshape(2, 3, 3, -1)
    np.testing.assert_allclose(run(op, images, filters, **attrs), expected)
    upstream = noise(*expected.shape)
    to_images = run(f"{op}BackpropInput", ints(*images.shape), filters, upstream, **attrs)
    to_filters = run(f"{op}BackpropFilter", images, ints(*filters.shape), upstream, **attrs)
    assert_gradient(lambda x: run(op, x, filters, **attrs), images, upstream, to_images)
    assert_gradient(lambda f: run(op, images, f, **attrs), filters, upstream, to_filters)


@pytest.mark.parametrize(
    ("images", "filters"),
    [
        ((2, 90, 70, 8), (3, 3, 8, 8)),
        ((1, 1, 30001, 4), (3, 3, 4, 8)),
        ((37, 9, 9, 16), (3, 3, 16, 8)),
        ((1, 5, 5, 128), (3, 3, 128, 500)),
        ((2, 150, 70, 16), (3, 3, 1, 16)),
        ((1, 1, 30001, 8), (3, 3, 1, 8)),
        ((2, 90, 70, 8), (3, 3, 2, 8)),
        ((2, 9, 20, 20, 4), (3, 3, 3, 4, 4)),
    ],
)
@pytest.mark.usefixtures("threads")
def test_tiles_meet_without_seams(images, filters):
    images, filters = noise(*images), noise(*filters)
    ones = (1,) * (images.ndim - 2)
    result = run(f"Conv{len(ones)}D", images, filters, strides=(1, *ones, 1), padding="SAME")
    expected = convolution(images, filters, ones, ones, [(1, 1)] * len(ones))
    np.testing.assert_allclose(result, expected, atol=1e-10)


@pytest.mark.usefixtures("threads")
def test_blas_gets_its_threads_back():
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        run("Conv2D", noise(2, 90, 70, 8), noise(3, 3, 8, 8), **UNIT)
        assert threadpoolctl.threadpool_info() == before


@pytest.mark.parametrize("shape", [(1, 400, 400, 4), (1, 1, 160_000, 4)])
@pytest.mark.parametrize("depth", [1, 4])
def test_scratch_memory_does_not_grow_with_the_window(shape, depth):
    images, filters = noise(*shape), noise(7, 7, depth, 4)
    tracemalloc.start()
    run("Conv2D", images, filters, **UNIT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * images.nbytes


def test_patches_are_flattened_row_by_row():
    images = np.arange(1, 7).reshape(1, 2, 3, 1)
    patches = run("ExtractImagePatches", images, ksizes=(1, 2, 2, 1), rates=(1, 1, 1, 1), **UNIT)
    assert patches[0, 0].tolist() == [[1, 2, 4, 5], [2, 3, 5, 6], [3, 0, 6, 0]]


@pytest.mark.parametrize(
    ("filters", "attrs", "error", "text"),
    [
        ((1, 1, 3, 2), {}, InvalidArgumentError, "4 channels"),
        ((1, 4, 2), {}, InvalidArgumentError, "rank 4"),
        ((9, 9, 4, 2), {"padding": "VALID"}, InvalidArgumentError, "does not fit"),
        ((1, 1, 4, 2), {"strides": (1, 0, 1, 1)}, InvalidArgumentError, "positive"),
        ((1, 1, 4, 2), {"strides": (2, 1, 1, 1)}, UnimplementedError, "strides"),
        ((1, 1, 4, 2), {"padding": "EXPLICIT"}, InvalidArgumentError, "explicit_paddings"),
        ((1, 1, 4, 2), {"data_format": "HWNC"}, InvalidArgumentError, "data_format"),
    ],
)
def test_bad_convolutions_are_refused(filters, attrs, error, text):
    with pytest.raises(error, match=text):
        run("Conv2D", noise(1, 4, 4, 4), noise(*filters), **UNIT | attrs)
