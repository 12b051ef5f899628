"""Models with random weights, which Keras builds and TensorFlow freezes and runs for reference."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tools.benchmark import photos

_SAMPLES = 3
_RECIPE = 1  # part of the file names: raise it when a model changes


class Model(NamedTuple):
    title: str
    input_shape: tuple[int, ...]
    batches: tuple[int, ...]


MODELS = {
    "mlp": Model("MLP, 25M weights", (1024,), (64,)),
    "transformer": Model("Transformer encoder, 6 layers", (128, 512), (8,)),
    "resnet50": Model("ResNet50", (224, 224, 3), (1, 16)),
    "mobilenet": Model("MobileNetV2", (224, 224, 3), (1, 16)),
}


def graph_file(cache: Path, name: str) -> Path:
    return cache / f"{name}-{_RECIPE}.pb"


def samples_file(cache: Path, name: str, batch: int) -> Path:
    return cache / f"{name}-{_RECIPE}-batch-{batch}.npz"


def export(cache: Path, name: str) -> None:
    file = graph_file(cache, name)
    partial = cache / f"{name}.partial"
    partial.write_bytes(photos.export(file) if name == photos.NAME else _frozen(cache, name))
    partial.rename(file)  # last, since it marks the export as complete


def _frozen(cache: Path, name: str) -> bytes:
    """The model's graph. Its samples are written on the way."""
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    shape = MODELS[name].input_shape
    model = _build(keras, name)
    _calibrate(keras, model, random.standard_normal((8, *shape), np.float32))

    @tf.function(input_signature=[tf.TensorSpec((None, *shape), tf.float32, name="x")])
    def infer(x: Any) -> Any:
        return tf.identity(model(x, training=False), name="y")

    frozen = convert_variables_to_constants_v2(infer.get_concrete_function())
    for batch in MODELS[name].batches:
        inputs = random.standard_normal((_SAMPLES, batch, *shape), np.float32)
        outputs = [frozen(tf.constant(x))[0].numpy() for x in inputs]
        np.savez(samples_file(cache, name, batch), inputs=inputs, outputs=outputs)
    return frozen.graph.as_graph_def().SerializeToString()


def _build(keras: Any, name: str) -> Any:
    """Each gives logits or features: a softmax would shrink errors below the tolerance."""
    layers = keras.layers
    if name == "resnet50":
        return keras.applications.ResNet50(weights=None, classifier_activation=None)
    if name == "mobilenet":
        return keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    y = x = keras.Input(MODELS[name].input_shape)
    if name == "mlp":
        for _ in range(2):
            y = layers.Dense(4096, activation="relu")(y)
        return keras.Model(x, layers.Dense(1000)(y))
    for _ in range(6):
        y = layers.LayerNormalization()(y + layers.MultiHeadAttention(8, 64)(y, y))
        hidden = layers.Dense(2048, activation="gelu")(y)
        y = layers.LayerNormalization()(y + layers.Dense(512)(hidden))
    return keras.Model(x, y)


def _calibrate(keras: Any, model: Any, batch: Any) -> None:
    """Without real batch-norm statistics, activations vanish and any output would pass."""
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(batch, training=True)


if __name__ == "__main__":
    for model_name in sys.argv[2:]:
        export(Path(sys.argv[1]), model_name)
