"""A folder of JPEGs, the tf.data pipeline that reads it, and samples of what that gives."""

import math
from pathlib import Path
from typing import Any

import numpy as np

NAME = "photos"
COUNT, BATCH, SIDE = 256, 32, 224
SAMPLED = np.s_[:, 5::54, 7::54]
_SHAPES = [(375, 500), (500, 375), (333, 500), (480, 640)]


def names(graph_file: Path) -> Any:
    return np.array([bytes(graph_file.with_suffix("") / f"{i}.jpg") for i in range(COUNT)], object)


def _photo(random: np.random.Generator, shape: tuple[int, int]) -> Any:
    """Detail at every scale, so that it compresses about as a photograph does."""
    from PIL import Image

    layers = [
        Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8))
        for side in (4, 16, 64, 256)
    ]
    resized = [np.asarray(layer.resize(shape[::-1]), np.float32) for layer in layers]
    return Image.fromarray(np.average(resized, 0, [4, 2, 1, 1]).astype(np.uint8))


def write(folder: Path, count: int) -> list[Path]:
    """The same photos each time. Those that are there stay."""
    folder.mkdir(exist_ok=True)
    files, random = [folder / f"{index}.jpg" for index in range(count)], np.random.default_rng(0)
    for index, file in enumerate([] if files[-1].exists() else files):
        _photo(random, _SHAPES[index % len(_SHAPES)]).save(file, "JPEG", quality=90)
    return files


def export(graph_file: Path) -> bytes:
    """Write the photos and their samples. Gives the graph, which has "x", "start" and "y"."""
    import tensorflow.compat.v1 as tf

    write(graph_file.with_suffix(""), COUNT)

    def load(name: Any) -> Any:
        image = tf.io.decode_jpeg(tf.io.read_file(name), channels=3)
        return tf.compat.v2.image.resize(image, (SIDE, SIDE))

    with tf.Graph().as_default() as graph, tf.Session() as session:
        files = tf.data.Dataset.from_tensor_slices(tf.placeholder(tf.string, [None], name="x"))
        batches = files.map(load, tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)
        iterator = tf.data.make_initializable_iterator(batches)
        tf.group(iterator.initializer, name="start")
        y = tf.identity(iterator.get_next(), name="y")
        session.run("start", {"x:0": names(graph_file)})
        samples = [session.run(y)[SAMPLED] for _ in range(math.ceil(COUNT / BATCH))]
    np.save(graph_file.with_suffix(".npy"), np.concatenate(samples))
    return graph.as_graph_def().SerializeToString()
