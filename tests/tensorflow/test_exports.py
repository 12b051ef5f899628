"""Restoring a loaded model from TensorFlow's later exports."""

import numpy as np
import pytest

import zrt
from zrt import errors

pytestmark = pytest.mark.slow


def export_scorer(folder, first="ab", second="xy", scale=2.0, weight=1.0, swap=False):
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.tables = [
        tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(list(words), [0, 1]), 0)
        for words in (first, second)
    ]
    module.a, module.b = tf.Variable([weight, 3.0]), tf.Variable([5.0, 7.0])

    def score(text):
        a, b = (module.b, module.a) if swap else (module.a, module.b)
        tf.debugging.assert_equal(tf.rank(text), tf.size(text))
        ids = [table.lookup(text) for table in module.tables]
        return {"y": tf.gather(a, ids[0]) * scale - tf.gather(b, ids[1])}

    function = tf.function(score).get_concrete_function(tf.TensorSpec([None], tf.string))
    tf.saved_model.save(module, str(folder), function)
    return folder


def test_tables_constants_and_the_roles_of_variables_must_agree(cluster, tmp_path):
    with zrt.load_saved_model(export_scorer(tmp_path / "1"), cluster.target) as model:
        score = model.signatures["serving_default"]
        changes = [{"first": "ba"}, {"first": "xy", "second": "ab"}, {"scale": 3.0}, {"swap": True}]
        for number, change in enumerate(changes):
            with pytest.raises(errors.InvalidArgumentError, match="another model"):
                model.restore(export_scorer(tmp_path / f"v{number}", weight=9.0, **change))
        assert score(text=["a"])["y"] == 1 * 2 - 5
        model.restore(export_scorer(tmp_path / "2", weight=9.0))
        assert score(text=["a"])["y"] == 9 * 2 - 5


def test_a_keras_model_that_was_built_and_trained_anew_is_the_same_model(cluster, tmp_path):
    pytest.importorskip("tensorflow")
    keras = pytest.importorskip("keras")
    x = np.float32([[[1, 2], [3, 5]]])

    def export(name, mean=0.0):
        layers = [
            keras.layers.Normalization(mean=mean, variance=2.0),
            keras.layers.GRU(3),
            keras.layers.Dropout(0.5),
            keras.layers.BatchNormalization(),
            keras.layers.Dense(1),
        ]
        model = keras.Sequential([keras.Input((2, 2), name="x"), *layers])
        model.export(tmp_path / name, verbose=False)
        return model(x).numpy()

    export("1")
    expected = export("2")
    export("3", mean=1.0)
    with zrt.load_saved_model(tmp_path / "1", cluster.target) as model:
        model.restore(tmp_path / "2")
        with pytest.raises(errors.InvalidArgumentError, match="another model"):
            model.restore(tmp_path / "3")
        np.testing.assert_allclose(model.signatures["serve"](x=x)["output_0"], expected, atol=1e-5)
