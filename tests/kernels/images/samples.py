"""Image files of every kind, and the ways to decode them.

`python -m tests.kernels.images.samples` writes the files, with what TensorFlow makes of them, to
expected.npz. It needs libjpeg-turbo's `cjpeg`. The tests read only that file.
"""

import io
import itertools
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

EXPECTED = Path(__file__).with_name("expected.npz")
RNG = np.random.default_rng(0)
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]


def photo(height=17, width=19, channels=3):
    y, x, c = np.indices((height, width, channels))
    waves = 120 + 90 * np.sin(x / (2 + c) + y / 3) + RNG.normal(0, 12, x.shape)
    return waves.clip(0, 255).astype(np.uint8)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_file(samples, bits, colour_type, interlaced=False, **chunks):
    def row_bytes(row):
        if bits >= 8:
            return row.astype(f">u{bits // 8}").tobytes()
        return np.packbits(np.unpackbits(row.astype(np.uint8), axis=1)[:, -bits:]).tobytes()

    passes = [*ADAM7, (1, 0, 2, 1)] if interlaced else [(0, 0, 1, 1)]
    rows = [row for y, x, dy, dx in passes for row in samples[y::dy, x::dx] if row.size]
    height, width, _ = samples.shape
    header = struct.pack(">IIBBxxB", width, height, bits, colour_type, interlaced)
    pixels = zlib.compress(b"".join(b"\0" + row_bytes(row) for row in rows))
    parts = {"IHDR": header, **chunks, "IDAT": pixels, "IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(k.encode(), v) for k, v in parts.items())


def png_files():
    layouts = {0: (1, 1, 2, 4, 8, 16), 2: (3, 8, 16), 3: (1, 1, 4, 8), 4: (2, 8, 16), 6: (4, 8, 16)}
    for colour_type, (count, *depths) in layouts.items():
        for bits in depths:
            samples = RNG.integers(1 << bits, size=(5, 3, count))
            chunks = {"PLTE": RNG.bytes(3 << bits)} if colour_type == 3 else {}
            name = f"type{colour_type}_{bits}bit"
            yield f"{name}.png", png_file(samples, bits, colour_type, **chunks)
            if colour_type < 4:
                chunks["tRNS"] = b"\x07\x80" if chunks else samples[1, 1].astype(">u2").tobytes()
            yield f"{name}_clear_laced.png", png_file(samples, bits, colour_type, True, **chunks)
    yield "srgb.png", png_file(photo(6, 6), 8, 2, sRGB=b"\0")
    yield "gamma.png", png_file(photo(6, 6), 8, 2, gAMA=struct.pack(">I", 55555))
    yield "filtered.png", saved(Image.fromarray(photo(9, 9)), "PNG")


def files():
    colour = Image.fromarray(photo())
    for name in ("4:4:4", "4:2:2", "4:2:0"):
        yield f"{name.replace(':', '')}.jpg", saved(colour, "JPEG", subsampling=name)
    yield "progressive.jpg", saved(colour, "JPEG", progressive=True)
    yield "gray.jpg", saved(colour.convert("L"), "JPEG")
    yield "cmyk.jpg", saved(Image.frombytes("CMYK", (9, 7), photo(7, 9, 4).tobytes()), "JPEG")
    yield "padded.jpg", saved(colour, "JPEG").replace(b"\xff\xda", b"\0\0\0\xff\xda")
    yield "jfif3.jpg", saved(colour, "JPEG").replace(b"JFIF\0\1", b"JFIF\0\3")
    yield from png_files()
    small = photo(17, 18)
    frames = [Image.fromarray(small).quantize(16)]
    for place in (2, 7):
        frames.append(frames[-1].copy())
        frames[-1].paste(place, (place, 3, place + 4, 9))
    yield "still.gif", saved(frames[0], "GIF", interlace=True)
    for disposal in (1, 2):
        options = {"append_images": frames[1:], "disposal": disposal, "transparency": 7}
        yield f"moving{disposal}.gif", saved(frames[0], "GIF", save_all=True, **options)
    for mode in ("L", "RGB", "RGBA"):
        image = Image.frombytes(mode, (5, 3), photo(3, 5, len(mode)).tobytes())
        yield f"{mode}.bmp", (data := saved(image, "BMP"))
    yield "top_down.bmp", data[:22] + struct.pack("<i", -3) + data[26:]
    yield from unusual_jpegs()


def unusual_jpegs():
    ppm = saved(Image.fromarray(photo(11, 35)), "PPM")
    for sampling in ("4x2", "3x1", "2x2,2x1,1x2", "1x1,2x2,2x2", "2x2,1x1,2x2 -rgb"):
        command = ["cjpeg", "-sample", *sampling.split()]
        data = subprocess.run(command, input=ppm, capture_output=True, check=True).stdout
        yield f"{sampling.replace(' ', '')}.jpg", data
    inks = Image.frombytes("CMYK", (9, 7), photo(7, 9, 4).tobytes())
    ycck = saved(inks, "JPEG", subsampling="4:2:0").replace(b"\0\0\0\xff\xdb", b"\0\0\2\xff\xdb", 1)
    yield "ycck.jpg", ycck
    yield "tiny.jpg", saved(Image.fromarray(photo(3, 2)), "JPEG")
    yield "ends_early.jpg", saved(Image.fromarray(photo()), "JPEG")[:-40] + b"\xff\xd9"


def decodings(name):
    """Ops and attrs."""
    for channels, dtype in itertools.product((0, 1, 3, 4), ("uint8", "uint16", "float32")):
        # TensorFlow refuses to decode a grey BMP to one channel, unless it picks that itself.
        if (dtype == "uint8" or not channels) and (name, channels) != ("L.bmp", 1):
            yield "DecodeImage", {"channels": channels, "dtype": dtype}
    if name.endswith(".jpg"):
        yield "DecodeJpeg", {}
        yield "DecodePng", {}
        yield "DecodeJpeg", {"dct_method": "INTEGER_ACCURATE"}
        yield "DecodeJpeg", {"fancy_upscaling": False}
        yield from (("DecodeJpeg", {"ratio": ratio}) for ratio in (2, 4, 8))
        yield "ExtractJpegShape", {}
    elif name.endswith(".gif"):
        yield "DecodeGif", {}
        yield "DecodeJpeg", {}
        yield "DecodeImage", {"expand_animations": False}
    else:
        yield "DecodeBmp" if name.endswith(".bmp") else "DecodeJpeg", {}


def key_of(name, op, attrs):
    return " ".join([name, op, *(f"{key}={value}" for key, value in attrs.items())])


def main():
    import tensorflow as tf

    arrays = {}
    for name, data in files():
        arrays[name] = np.frombuffer(data, np.uint8)
        for op, attrs in decodings(name):
            try:
                image = getattr(tf.raw_ops, op)(contents=data, **attrs).numpy()
            except tf.errors.InvalidArgumentError:
                continue  # a missing entry stands for a refusal
            arrays[key_of(name, op, attrs)] = image
    np.savez_compressed(EXPECTED, **arrays)


if __name__ == "__main__":
    main()
