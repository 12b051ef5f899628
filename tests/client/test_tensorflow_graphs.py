"""TensorFlow's own graphs, tensors and protos in a zrt session."""

import numpy as np
import pytest

import zrt

tf = pytest.importorskip("tensorflow").compat.v1


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


@pytest.mark.parametrize("use_resource", [True, False])
def test_tensors_ops_and_variables_are_fetches_and_feed_keys(cluster, graph, use_resource):
    x = tf.placeholder(tf.float32, [None])
    with tf.device("/task:1"):
        w = tf.get_variable("w", initializer=2.0, use_resource=use_resource)
    y = x * w
    with zrt.Session(cluster.target, graph) as session:
        assert session.run(tf.global_variables_initializer()) is None
        results = session.run({"y": y, "w": [w], "op": y.op}, {x: [1, 2]})
        assert (results["y"].tolist(), results["w"], results["op"]) == ([2, 4], [2], None)
        assert session.run(w.assign_add(1.0)) == 3
        assert session.run(w, {w: 5}) == 5
        assert session.make_callable(y, [x])([2]).tolist() == [6]


def test_a_graph_may_grow_by_nodes_and_functions(cluster, graph):
    with zrt.Session(cluster.target, graph) as session:
        x = tf.placeholder(tf.int32, [])
        assert session.run(x + 1, {x: 1}) == 2
        for factor in (2, 3):
            scale = tf.function(lambda n, factor=factor: n * factor, autograph=False)
            y = tf.while_loop(lambda n: n < 20, scale, [x])
            assert np.ravel(session.run(y, {x: 1})) == {2: 32, 3: 27}[factor]


def test_gradients_flow_through_a_cond(cluster, graph):
    x = tf.placeholder(tf.float32, [])
    y = tf.cond(x > 0, lambda: tf.sin(x * x), lambda: -x)
    gradients = tf.gradients(y, x)
    with zrt.Session(cluster.target, graph) as session:
        [slope] = session.run(gradients, {x: 1})
    assert slope == pytest.approx(2 * np.cos(1))


def test_a_tensor_of_another_graph_is_refused(cluster, graph):
    tf.constant(1, name="c")
    with tf.Graph().as_default():
        stranger = tf.constant(2, name="c")
    with (
        zrt.Session(cluster.target, graph) as session,
        pytest.raises(zrt.errors.InvalidArgumentError, match="another graph"),
    ):
        session.run(stranger)


def test_config_options_and_metadata_may_be_tensorflows(cluster, graph):
    with tf.device("/gpu:0"):
        y = tf.random.uniform([2])
    blocked = tf.FIFOQueue(1, tf.int32).dequeue()
    config = tf.ConfigProto(allow_soft_placement=True)
    options, metadata = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE), tf.RunMetadata()
    with zrt.Session(cluster.target, graph, config) as session:
        assert session.run(y, options=options, run_metadata=metadata).shape == (2,)
        assert metadata.step_stats.dev_stats[0].node_stats
        with pytest.raises(zrt.errors.DeadlineExceededError, match="did not finish within"):
            session.run(blocked, options=tf.RunOptions(timeout_in_ms=50))
