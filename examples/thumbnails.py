"""Make a thumbnail of each image in parallel, and put them all on one contact sheet.

Usage: python examples/thumbnails.py SHEET.png IMAGE...
"""

import math
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import zrt

SIDE = 320


def thumbnail(path):
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGB")
    return np.asarray(ImageOps.pad(upright, (SIDE, SIDE)))


if len(sys.argv) < 3:
    sys.exit(__doc__)
out, *paths = sys.argv[1:]
if Path(out).exists():
    sys.exit(f"{out} exists. The first argument names the new sheet.")

tiles = []
with zrt.Executor() as executor:
    # A damaged file fails only its own task, even if it crashes or hangs the decoder.
    futures = [executor.options(timeout=60).submit(thumbnail, path) for path in paths]
    for path, future in zip(paths, futures, strict=True):
        try:
            tiles.append(future.result())
        except Exception as error:
            print(f"skipped {path}: {error}")
if not tiles:
    sys.exit("No image could be read.")

columns = math.ceil(math.sqrt(len(tiles)))
sheet = Image.new("RGB", (columns * SIDE, math.ceil(len(tiles) / columns) * SIDE))
for index, tile in enumerate(tiles):
    sheet.paste(Image.fromarray(tile), (index % columns * SIDE, index // columns * SIDE))
sheet.save(out)
print(f"{len(tiles)} thumbnails in {out}")
