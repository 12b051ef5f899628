"""Models with random weights, which Keras builds and TensorFlow exports and runs for reference."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tools.benchmark import photos
from tools.benchmark.work.workloads import MODEL_TOLERANCE

SMALL_TRANSFORMER = "small-transformer"  # for sequences of any length

_SAMPLES = 3
_RECIPE = 1  # part of the file names: raise it when a model changes
_APPLICATIONS = {
    "resnet50": "ResNet50",
    "mobilenet": "MobileNetV2",
    "efficientnet": "EfficientNetB0",
    "convnext": "ConvNeXtTiny",
}


class Model(NamedTuple):
    title: str
    input_shape: tuple[Any, ...]
    batches: tuple[int, ...]
    frozen: bool = True  # or else a SavedModel, with its weights in variables
    tolerance: float = MODEL_TOLERANCE


MODELS = {
    "mlp": Model("MLP, 25M weights", (1024,), (64,)),
    "transformer": Model("Transformer encoder, 6 layers", (128, 512), (8,)),
    "resnet50": Model("ResNet50", (224, 224, 3), (1, 16)),
    "mobilenet": Model("MobileNetV2", (224, 224, 3), (1, 16)),
    "efficientnet": Model("EfficientNetB0 SavedModel", (224, 224, 3), (1,), frozen=False),
    "convnext": Model("ConvNeXtTiny SavedModel", (128, 128, 3), (1,), frozen=False),
    "lstm": Model("LSTM SavedModel, 2 layers, 100 steps", (100, 64), (1, 16), frozen=False),
    "gru": Model("Bidirectional GRU SavedModel, 100 steps", (100, 64), (16,), frozen=False),
    # TensorFlow rounds every op's result to 11 bits.
    "mixed": Model("mixed_float16 transformer SavedModel", (64, 512), (2,), False, tolerance=2e-2),
    SMALL_TRANSFORMER: Model("Small transformer SavedModel", (None, 64), (), frozen=False),
}


def graph_file(cache: Path, name: str) -> Path:
    """A GraphDef, or the folder of a SavedModel."""
    return cache / f"{name}-{_RECIPE}{'.pb' * (name not in MODELS or MODELS[name].frozen)}"


def samples_file(cache: Path, name: str, batch: int) -> Path:
    return cache / f"{name}-{_RECIPE}-batch-{batch}.npz"


def export(cache: Path, name: str) -> None:
    file = graph_file(cache, name)
    partial = cache / f"{name}.partial"
    if name == photos.NAME:
        partial.write_bytes(photos.export(file))
    else:
        _write_model(cache, name, partial)
    partial.rename(file)  # last, since it marks the export as complete


def _write_model(cache: Path, name: str, path: Path) -> None:
    """The samples too."""
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy("mixed_float16" if name == "mixed" else "float32")
    random = np.random.default_rng(0)
    shape = MODELS[name].input_shape
    model = _build(keras, name)
    _calibrate(
        keras, model, random.standard_normal((8, *(size or 8 for size in shape)), np.float32)
    )

    @tf.function(input_signature=[tf.TensorSpec((None, *shape), tf.float32, name="x")])
    def infer(x: Any) -> Any:
        return tf.identity(model(x, training=False), name="y")

    if MODELS[name].frozen:
        function = convert_variables_to_constants_v2(infer.get_concrete_function())
        path.write_bytes(function.graph.as_graph_def().SerializeToString())
    else:
        function = infer
        model.export(path, input_signature=list(infer.input_signature), verbose=False)
    for batch in MODELS[name].batches:
        inputs = random.standard_normal((_SAMPLES, batch, *shape), np.float32)
        outputs = [tf.nest.flatten(function(tf.constant(x)))[0].numpy() for x in inputs]
        np.savez(samples_file(cache, name, batch), inputs=inputs, outputs=outputs)


def _build(keras: Any, name: str) -> Any:
    """Each gives logits or features: a softmax would shrink errors below the tolerance."""
    layers = keras.layers
    shape = MODELS[name].input_shape
    if name in _APPLICATIONS:
        make = getattr(keras.applications, _APPLICATIONS[name])
        return make(weights=None, input_shape=shape, classifier_activation=None)
    y = x = keras.Input(shape)
    if name == "lstm":
        return keras.Model(x, layers.LSTM(256)(layers.LSTM(256, return_sequences=True)(x)))
    if name == "gru":
        return keras.Model(x, layers.Bidirectional(layers.GRU(128))(x))
    if name == "mlp":
        for _ in range(2):
            y = layers.Dense(4096, activation="relu")(y)
        return keras.Model(x, layers.Dense(1000)(y))
    width, heads = shape[-1], 4 if name == SMALL_TRANSFORMER else 8
    for _ in range(6 if name == "transformer" else 2):
        y = layers.LayerNormalization()(y + layers.MultiHeadAttention(heads, width // heads)(y, y))
        hidden = layers.Dense(4 * width, activation="gelu")(y)
        y = layers.LayerNormalization()(y + layers.Dense(width)(hidden))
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
