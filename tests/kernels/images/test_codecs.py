import struct
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.kernels.images import samples
from tests.kernels.nn.support import ints, run
from zrt import errors

EXPECTED = np.load(samples.EXPECTED)
FILES = {name: EXPECTED[name].tobytes() for name in EXPECTED if " " not in name}
ONE_OF_EACH = ["420.jpg", "filtered.png", "moving1.gif", "RGB.bmp"]


def decode(data, op="DecodeImage", *inputs, **attrs):
    if "dtype" in attrs:
        attrs["dtype"] = np.dtype(attrs["dtype"])
    return run(op, np.array(data, object), *inputs, **attrs)


@pytest.mark.parametrize("name", FILES)
def test_pixels_and_refusals_are_tensorflows(name):
    for op, attrs in samples.decodings(name):
        key = samples.key_of(name, op, attrs)
        if key in EXPECTED:
            image = decode(FILES[name], op, **attrs)
            np.testing.assert_array_equal(image, EXPECTED[key], key, strict=True)
        else:
            with pytest.raises(errors.InvalidArgumentError, match=r"channels|3 frames"):
                decode(FILES[name], op, **attrs)


@pytest.mark.parametrize("name", [*ONE_OF_EACH, "padded.jpg", "progressive.jpg", "4x2.jpg"])
@pytest.mark.parametrize("kept", [0.1, 0.5, 0.95])
def test_a_file_that_is_cut_short_is_an_error(name, kept):
    with pytest.raises(errors.InvalidArgumentError, match="image is damaged"):
        decode(FILES[name][: int(kept * len(FILES[name]))])


@pytest.mark.parametrize("quality", [90, 100])
@pytest.mark.parametrize("passes", ["optimize_size", "progressive"])
def test_noise_is_encoded_in_two_passes_too(passes, quality):
    noise = np.random.default_rng(0).choice(np.uint8([0, 255]), (256, 256, 3))
    plain, small = (
        decode(run("EncodeJpeg", noise, quality=quality, chroma_downsampling=False, **more).item())
        for more in ({}, {passes: True})
    )
    np.testing.assert_array_equal(small, plain)


def test_without_simplejpeg_the_pixels_are_the_same(monkeypatch):
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    for name in filter(lambda name: name.endswith(".jpg"), FILES):
        test_pixels_and_refusals_are_tensorflows(name)


def test_a_cut_jpeg_is_recovered_on_request():
    image = decode(FILES["444.jpg"][:-20], "DecodeJpeg", try_recover_truncated=True)
    np.testing.assert_array_equal(image[:8], EXPECTED["444.jpg DecodeJpeg"][:8])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(ONE_OF_EACH), st.integers(0, 10**6), st.integers(1, 255))
def test_a_changed_byte_gives_an_image_or_a_typed_error(name, place, change):
    data = bytearray(FILES[name])
    data[place % len(data)] ^= change
    try:
        image = decode(bytes(data))
    except (errors.InvalidArgumentError, errors.ResourceExhaustedError) as error:
        assert any(word in error.message for word in ("image", "BMP"))
    else:
        assert not name.endswith(".png") and image.dtype == np.uint8


def test_other_data_is_named_as_such():
    with pytest.raises(errors.InvalidArgumentError, match=r"not a JPEG.*starts with b'<html"):
        decode(b"<html>Not found</html>")


def test_a_huge_image_is_refused_from_its_header():
    side = 60_000
    jpeg, bmp = FILES["420.jpg"], FILES["RGB.bmp"]
    frame = jpeg.index(b"\xff\xc0") + 5
    header = samples.chunk(b"IHDR", struct.pack(">IIBBxxx", side, side, 8, 2))
    for data in (
        jpeg[:frame] + struct.pack(">HH", side, side) + jpeg[frame + 4 :],
        FILES["filtered.png"][:8] + header + FILES["filtered.png"][33:],
        bmp[:18] + struct.pack("<ii", side, side) + bmp[26:],
        b"GIF89a" + bytes(7) + (b"," + struct.pack("<4xHHxBx", 9000, 9000, 2)) * 4 + b";",
    ):
        with pytest.raises(errors.ResourceExhaustedError, match="268,435,456 pixels"):
            decode(data)


@pytest.mark.parametrize(
    ("name", "window", "tensorflows_crc"),
    [
        ("422.jpg", (2, 3, 5, 11), 3122627187),
        ("422.jpg", (0, 16, 6, 3), 3946372450),
        ("422.jpg", (1, 0, 4, 2), 2643114622),
        ("420.jpg", (2, 3, 5, 11), 3892740095),
        ("420.jpg", (0, 16, 6, 3), 1058785326),
        ("420.jpg", (1, 0, 4, 2), 3745317385),
    ],
)
def test_the_edges_of_a_crop_are_tensorflows(name, window, tensorflows_crc):
    crop = decode(FILES[name], "DecodeAndCropJpeg", ints(*window))
    assert zlib.crc32(crop.tobytes()) == tensorflows_crc


def test_a_crop_is_part_of_the_whole():
    crop = decode(FILES["420.jpg"], "DecodeAndCropJpeg", ints(2, 3, 5, 16))
    np.testing.assert_array_equal(crop, EXPECTED["420.jpg DecodeJpeg"][2:7, 3:19])
    with pytest.raises(errors.InvalidArgumentError, match="crop_window is"):
        decode(FILES["420.jpg"], "DecodeAndCropJpeg", ints(2, 3, 5, 17))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(arrays(st.sampled_from(["u1", "u2"]), st.tuples(*[st.integers(1, 4)] * 4)))
def test_pngs_keep_every_sample(images):
    images = np.asfortranarray(images)
    for image, data in zip(images, run("EncodePng", images), strict=True):
        np.testing.assert_array_equal(decode(data, dtype=images.dtype), image, strict=True)


def test_a_jpegs_quality_sets_its_error():
    image = EXPECTED["444.jpg DecodeJpeg"]
    fine = run("EncodeJpeg", image, quality=100, chroma_downsampling=False).item()
    coarse = run("EncodeJpegVariableQuality", image, np.int32(20)).item()
    off = [np.abs(decode(data).astype(int) - image).mean() for data in (fine, coarse)]
    assert off[0] < 4 < 8 < off[1] < 30
    with pytest.raises(errors.InvalidArgumentError, match="1 channel"):
        run("EncodeJpeg", image[..., :2])
