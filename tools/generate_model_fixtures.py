"""Write the small TensorFlow models and checkpoints in tests/models/data. Needs TensorFlow."""

import os
import shutil
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

DATA = Path(__file__).resolve().parent.parent / "tests" / "models" / "data"


class Counter(tf.Module):
    def __init__(self, vocabulary):
        self.w = tf.Variable([1.0, 2.0])
        self.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0)
        lines = tf.lookup.TextFileInitializer(vocabulary, tf.string, -2, tf.int64, -1)
        self.words = tf.lookup.StaticHashTable(lines, -1)

    @tf.function(input_signature=[tf.TensorSpec([])])
    def train(self, x):
        self.seen.insert(["b"], [x])
        return {"w": self.w.assign(self.w * 2 + x)}

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
    def get(self, word):
        return {"w": self.w + 0, "seen": self.seen.lookup(word), "id": self.words.lookup(word)}

    @tf.function(input_signature=[tf.TensorSpec([], tf.int64)])
    def spin(self, turns):
        return {"n": tf.while_loop(lambda n: n < turns, lambda n: [n + 1], [turns * 0])[0]}


def write_counter():
    Path("words.txt").write_text("a\nb\nc\n")
    model, twin = Counter("words.txt"), Counter("words.txt")
    signatures = {"train": model.train, "get": model.get, "spin": model.spin}
    tf.saved_model.save(model, "counter", signatures)
    model.train(5.0)
    tf.train.Checkpoint(model).write("checkpoints/root")
    tf.train.Checkpoint(net=model, step=tf.Variable(1)).write("checkpoints/nested")
    tf.train.Checkpoint(net=model, average=twin).write("checkpoints/twice")


def write_keras():
    layers = [keras.layers.Dense(2), keras.layers.Dropout(0.5), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((2,), name="x"), *layers])
    model.export("keras", verbose=False)
    model.set_weights([np.full(w.shape, n + 1.0) for n, w in enumerate(model.get_weights())])
    tf.train.Checkpoint(model=model).write("checkpoints/keras")
    print("The Keras checkpoint gives", model(np.ones((1, 2))).numpy())


def write_saver_graph():
    """One graph with a sharded Saver, a second Saver that renames, and no Saver."""
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        w = v1.get_variable("w", initializer=1.0, use_resource=False)
        average = v1.get_variable("average", initializer=2.0)
        rows = v1.fixed_size_partitioner(2)
        parts = v1.get_variable("p", [4], initializer=v1.ones_initializer(), partitioner=rows)
        table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0, name="table")
        v1.metrics.mean(w)
        tf.concat([[w, average, table.lookup(tf.constant("a"))], parts], 0, name="state")
        with tf.control_dependencies([v1.global_variables_initializer()]):
            tf.group(table.insert(["a"], [7.0]), list(parts)[1].assign([3, 4]), name="fill")
        v1.train.export_meta_graph("savers/none.meta")
        saver = v1.train.Saver(sharded=True)
        v1.train.Saver({"average": w}).export_meta_graph("savers/renaming.meta")
        with v1.Session() as session:
            session.run("fill")
            saver.save(session, "savers/full", write_state=False)


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.mkdir("savers")
        write_counter()
        write_keras()
        write_saver_graph()
        os.remove("words.txt")
        shutil.rmtree(DATA, ignore_errors=True)
        shutil.copytree(folder, DATA)


if __name__ == "__main__":
    main()
