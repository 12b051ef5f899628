"""A whole TF1 program: TFRecords, tf.data, hooks and a Saver, on a parameter server."""

import importlib
import shutil

import numpy as np
import pytest

import zrt

pytestmark = pytest.mark.slow


def write_records(tf, folder):
    generator = np.random.default_rng(0)
    for shard in range(2):
        with tf.io.TFRecordWriter(str(folder / f"part-{shard}.tfrecord")) as writer:
            for x in generator.normal(size=(40, 4)):
                example = tf.train.Example()
                example.features.feature["x"].float_list.value.extend(x)
                example.features.feature["y"].int64_list.value.append(int(x[0] > x[1]))
                writer.write(example.SerializeToString())


def tower_loss(tf, file):
    spec = {"x": tf.FixedLenFeature([4], tf.float32), "y": tf.FixedLenFeature([], tf.int64)}
    records = tf.data.TFRecordDataset(str(file)).shuffle(16, seed=3).repeat()
    batches = records.map(lambda record: tf.parse_single_example(record, spec)).batch(8).prefetch(1)
    batch = tf.data.make_one_shot_iterator(batches).get_next()
    with tf.variable_scope("model", reuse=tf.AUTO_REUSE):
        hidden = tf.nn.dropout(tf.nn.relu(batch["x"] @ tf.get_variable("w1", [4, 8])), rate=0.25)
        logits = hidden @ tf.get_variable("w2", [8, 2])
    return tf.losses.sparse_softmax_cross_entropy(batch["y"], logits)


def train(tf, master, data, folder, last_step):
    """The losses up to `last_step`. With no master it all runs in this process."""

    def on_worker(task):
        setter = tf.train.replica_device_setter(1, worker_device=f"/job:worker/task:{task}")
        return tf.device(setter if master else None)

    with tf.Graph().as_default():
        tf.set_random_seed(1)
        towers = []
        for task in range(2):
            with on_worker(task):
                towers.append(tower_loss(tf, data / f"part-{task}.tfrecord"))
        with on_worker(0):
            loss = tf.add_n(towers) / 2
            tf.summary.scalar("loss", loss)
            step = tf.train.AdamOptimizer(0.05).minimize(
                loss, tf.train.get_or_create_global_step(), colocate_gradients_with_ops=True
            )
        hooks = [tf.train.StopAtStepHook(last_step=last_step), tf.train.NanTensorHook(loss)]
        losses = []
        with tf.train.MonitoredTrainingSession(
            master, checkpoint_dir=str(folder), hooks=hooks, save_summaries_steps=4
        ) as session:
            while not session.should_stop():
                losses.append(session.run([loss, step])[0])
    return losses


def test_training_gives_tensorflows_losses_and_resumes_in_either(tmp_path):
    tf = pytest.importorskip("tensorflow").compat.v1
    importlib.import_module("zrt.tensorflow")
    write_records(tf, tmp_path)
    theirs, ours, crossed = (tmp_path / name for name in ["theirs", "ours", "crossed"])
    first = train(tf, "", tmp_path, theirs, 12)
    shutil.copytree(theirs, crossed)
    state = crossed / "checkpoint"
    state.write_text(state.read_text().replace(str(theirs), str(crossed)))
    second = train(tf, "", tmp_path, theirs, 20)
    assert (len(first), len(second)) == (12, 8)

    with zrt.LocalCluster(jobs={"ps": 1, "worker": 2}) as cluster:
        assert train(tf, cluster.target, tmp_path, ours, 12) == pytest.approx(first, rel=1e-4)
        zrt.Session.reset(cluster.target)
        assert train(tf, cluster.target, tmp_path, crossed, 20) == pytest.approx(second, rel=1e-4)
    assert train(tf, "", tmp_path, ours, 20) == pytest.approx(second, rel=1e-4)
