"""Classify a folder of images: decode in all processes, batch, and run a model that loads once.

One file is damaged. It is reported, and costs no other.
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import zrt

COLORS = "red", "green", "blue"


def decode(path):
    with Image.open(path) as image:
        pixels = np.asarray(image.convert("RGB").resize((128, 128)), np.float32) / 255
    return {"name": path.name, "pixels": pixels}


class Classifier:
    def __init__(self):
        self.weights = np.eye(3, dtype=np.float32)  # a real one would read its weights here

    def __call__(self, batch):
        scores = batch["pixels"].mean(axis=(1, 2)) @ self.weights
        return {"name": batch["name"], "label": scores.argmax(axis=1)}


with tempfile.TemporaryDirectory() as folder:
    paths = [Path(folder, f"{COLORS[n % 3]}-{n}.jpg") for n in range(200)]
    for path in paths:
        Image.new("RGB", (320, 240), path.name.partition("-")[0]).save(path)
    paths[57].write_bytes(b"not a JPEG")

    errors = []
    images = zrt.stream(paths).map(decode, timeout=30, on_error=errors.append)
    with iter(images.batch(32).map_with(Classifier).unbatch()) as rows:
        labels = {row["name"]: COLORS[row["label"]] for row in rows}

print(rows.stats())
for error in errors:
    print(f"skipped {paths[error.item_index].name}: {type(error).__name__} in {error.stage}")
assert len(labels) == 199 and all(name.startswith(color) for name, color in labels.items())
