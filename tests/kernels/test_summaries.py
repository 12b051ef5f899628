import numpy as np
import pytest

from tests.kernels.state.steps import Step
from zrt.framework import errors
from zrt.proto.summary_pb2 import Summary


def images_of(images, **attrs):
    summary = Summary.FromString(Step().ImageSummary(b"t", images, **attrs).item())
    return {
        value.tag: Step().DecodePng(value.image.encoded_image_string).ravel().tolist()
        for value in summary.value
    }


def test_images_are_scaled_as_tensorflow_scales_them():
    gray = np.float32([[0, 0.5, 2], [-1, np.nan, 3]]).reshape(2, 1, 3, 1)
    assert images_of(gray) == {"t/image/0": [0, 63, 255], "t/image/1": [85, 255, 255]}
    colour = [[[[0.1, 0.2, np.inf], [0.3, 0.4, 1]]]]
    assert images_of(colour, max_images=1) == {"t/image": [255, 0, 0, 76, 102, 255]}
    assert images_of(np.uint8([[[[7]]]])) == {"t/image/0": [7]}


def test_an_image_has_one_three_or_four_channels():
    with pytest.raises(errors.InvalidArgumentError, match="1, 3 or 4 channels"):
        images_of(np.zeros((1, 2, 2, 2), np.float32))
