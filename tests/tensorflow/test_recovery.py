"""TensorFlow's own recovery, after the parameter server has died."""

import importlib
import os
import signal

import pytest

import zrt

pytestmark = pytest.mark.slow


@pytest.fixture
def tf():
    tf = pytest.importorskip("tensorflow").compat.v1
    importlib.import_module("zrt.tensorflow")
    return tf


@pytest.fixture
def servers():
    with zrt.LocalCluster(jobs={"ps": 1, "worker": 1}) as cluster:
        yield cluster


def kill_parameter_server(cluster):
    os.kill(cluster.pids["/job:ps/replica:0/task:0"], signal.SIGKILL)
    return cluster.pids  # which waits until the master knows


# At the end, TensorFlow's queue runner is still waiting for gradients, and is cancelled.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_synchronous_training_resumes(tf, servers, tmp_path):
    seen = []
    with tf.Graph().as_default():
        with tf.device(tf.train.replica_device_setter(1, worker_device="/job:worker/task:0")):
            step = tf.train.get_or_create_global_step()
            loss = tf.square(tf.Variable(1.0)) + tf.gather(tf.Variable([1.0, 2.0]), [1])[0]
            optimizer = tf.train.SyncReplicasOptimizer(tf.train.AdagradOptimizer(0.1), 1, 1)
            update = optimizer.minimize(loss, step)
            hooks = [optimizer.make_session_run_hook(is_chief=True)]
        with tf.train.MonitoredTrainingSession(
            servers.target, True, str(tmp_path), hooks=hooks, stop_grace_period_secs=1
        ) as session:
            while len(seen) < 20:
                seen.append(session.run([update, step])[1])
                if len(seen) == 10:
                    kill_parameter_server(servers)
    assert seen[10] < seen[9]  # it went back to the checkpoint
    assert seen[-1] > seen[10]


def test_each_kind_of_resource_is_new_after_a_recovery(tf, servers):
    with tf.Graph().as_default() as graph, tf.device("/job:ps"):
        queues = [
            tf.FIFOQueue(9, tf.int32, shared_name="fifo"),
            tf.RandomShuffleQueue(9, 0, tf.int32, shared_name="shuffled", seed=1),
            tf.PaddingFIFOQueue(9, tf.int32, [[]]),
        ]
        dense = tf.ConditionalAccumulator(tf.float32, shared_name="dense")
        sparse = tf.SparseConditionalAccumulator(tf.float32, shared_name="sparse")
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0, checkpoint=False)
        words = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
        counts = [tf.Variable(0), tf.Variable(0, collections=["local_variables"])]
        numbers = tf.data.Dataset.range(1, 9)
        iterator = tf.data.make_initializable_iterator(numbers, shared_name="numbers")
        tf.add_to_collection(tf.GraphKeys.TABLE_INITIALIZERS, iterator.initializer)
        changes = [queue.enqueue(1) for queue in queues] + [count.assign_add(1) for count in counts]
        changes += [dense.apply_grad(1.0), sparse.apply_grad([0], [1.0])]
        with tf.control_dependencies([*changes, table.insert(*[table.size()[None]] * 2)]):
            sizes = [each.size() for each in (*queues, table)]
            sizes += [dense.num_accumulated(), sparse.num_accumulated()]
            sizes += [count.read_value() for count in counts]
        sizes += [iterator.get_next(), tf.data.make_one_shot_iterator(numbers).get_next()]
        fetches = [sizes, words.lookup(tf.constant("a")), tf.random.uniform([], seed=1)]
        creator = tf.train.ChiefSessionCreator(master=servers.target)
        with tf.train.MonitoredSession(creator) as session:
            first = session.run(fetches)
            assert (first[:2], session.run(fetches)[0]) == ([[1] * 10, 1], [2] * 10)
            kill_parameter_server(servers)
            assert session.run(fetches) == first

    lost = pytest.raises(zrt.errors.FailedPreconditionError, match="lost with its worker")
    with zrt.Session(servers.target, graph) as other, lost:  # it did not ask for a recovery
        other.run(sizes[0].name)
