"""TensorFlow's own helpers on a `zrt.tensorflow.Session`."""

import importlib
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import zrt
from tests.models.counter import DATA, TRAINED

pytestmark = pytest.mark.slow


@pytest.fixture
def tf():
    tf = pytest.importorskip("tensorflow").compat.v1
    with tf.Graph().as_default():
        yield tf


@pytest.fixture
def session(tf, cluster):
    with zrt.tensorflow.Session(cluster.target) as session:
        yield session


def test_zrt_alone_does_not_import_tensorflow():
    code = "import sys, zrt; zrt.Session, zrt.load_saved_model; from zrt import *"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'tensorflow' not in sys.modules"], check=True
    )


def test_results_have_tensorflows_types(tf, session):
    text, sparse = tf.placeholder(tf.string), tf.sparse_placeholder(tf.float32)
    table = tf.get_variable("table", initializer=tf.ones([3, 2]))
    [slices] = tf.gradients(tf.gather(table, [2]), table)
    fetches = {
        "scalar": tf.constant(1.5) * 2,
        "text": text + "!",
        "sparse": tf.sparse.reorder(sparse),
        "ragged": tf.strings.split([text], "b", result_type="RaggedTensor"),
        "slices": slices,
        "nested": (tf.no_op(), [tf.range(2), table]),
    }
    feeds = {text: "abc", sparse: tf.SparseTensorValue([[1], [0]], [5, 6], [2])}
    table.initializer.run()
    with tf.Session() as theirs:
        theirs.run(table.initializer)
        assert repr(session.run(fetches, feeds)) == repr(theirs.run(fetches, feeds))
    assert isinstance(session, tf.Session)
    assert fetches["text"].eval({text: b"x"}) == b"x!"
    assert session.make_callable(fetches["scalar"])() == 3
    assert session.make_callable(fetches["text"], [text])("y") == b"y!"
    assert len(session.list_devices()) == 6


def test_errors_are_tensorflows(tf, session):
    picked = tf.gather([1, 2], tf.placeholder(tf.int32, [], "i"), name="picked")
    with pytest.raises(tf.errors.InvalidArgumentError, match="5") as caught:
        session.run(picked, {"i:0": 5})
    assert caught.value.op is picked.op
    with pytest.raises(tf.errors.DeadlineExceededError, match=r"0\.05 s"):
        session.run(tf.FIFOQueue(1, tf.int32).dequeue(), options=tf.RunOptions(timeout_in_ms=50))
    session.close()
    with pytest.raises(RuntimeError, match="closed Session"):
        session.run(picked)


def test_gradients_may_be_added_after_the_session_is_made(tf, session):
    x = tf.placeholder(tf.float32, [])
    [slope] = tf.gradients(tf.while_loop(lambda y: y < 20, lambda y: y * x, [x]), x)
    assert session.run(slope, {x: 3}) == 27


def test_queue_runners_end_with_their_data(tf, session):
    [item] = tf.train.slice_input_producer([np.arange(6)], num_epochs=2, shuffle=False)
    batch = tf.train.batch([item], 4)
    session.run(tf.local_variables_initializer())
    coordinator = tf.train.Coordinator()
    threads = tf.train.start_queue_runners(coord=coordinator)
    assert np.ravel([batch.eval() for _ in range(3)]).tolist() == [*range(6)] * 2
    with pytest.raises(tf.errors.OutOfRangeError, match="closed"):
        batch.eval()
    coordinator.request_stop()
    coordinator.join(threads)


def test_a_saver_keeps_its_newest_and_tensorflow_reads_it(tf, session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the workers started elsewhere
    w = tf.get_variable("w", initializer=0.0)
    saver = tf.train.Saver(max_to_keep=1, sharded=True)
    for step in (1, 2):
        session.run(w.assign(step))
        path = saver.save(session, "./m", global_step=step)
    assert sorted(file.name for file in tmp_path.glob("*.index")) == ["m-2.index"]
    assert (path, tf.train.load_variable(path, "w")) == ("./m-2", 2)
    session.run(w.initializer)
    saver.restore(session, path)
    assert w.eval() == 2


def test_tensorflow_loads_a_model_that_zrt_trained(tf, cluster, tmp_path):
    with zrt.load_saved_model(DATA / "counter", cluster.target) as model:
        model.signatures["train"](x=5)
        model.save(tmp_path / "trained")
    with tf.Session() as theirs:
        loaded = tf.saved_model.loader.load(theirs, ["serve"], str(tmp_path / "trained"))
        get = loaded.signature_def["get"]
        fetches = {key: port.name for key, port in get.outputs.items()}
        outputs = theirs.run(fetches, {get.inputs["word"].name: "b"})
    assert {key: value.tolist() for key, value in outputs.items()} == TRAINED


def test_a_monitored_session_recovers_from_its_checkpoint(tf, tmp_path):
    importlib.import_module("zrt.tensorflow")
    step = tf.train.get_or_create_global_step().assign_add(1)
    settings = {"checkpoint_dir": str(tmp_path), "save_checkpoint_steps": 100}
    with (
        zrt.LocalCluster(workers=1) as cluster,
        tf.train.MonitoredTrainingSession(cluster.target, **settings) as monitored,
    ):
        assert [monitored.run(step) for _ in range(2)] == [1, 2]
        os.kill(cluster.pids["/job:localhost/replica:0/task:0"], signal.SIGKILL)
        cluster.pids  # noqa: B018 (waits until the death is known)
        assert monitored.run(step) == 1
