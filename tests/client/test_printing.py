"""What a graph prints has reached the client's streams when its step returns."""

import logging

import numpy as np
import pytest

import zrt
from zrt import raw_ops as ops


def test_each_stream_reaches_the_client_from_a_worker_that_only_sends(cluster, capsys, caplog):
    with zrt.Graph().as_default() as graph:
        text = zrt.placeholder(np.str_, [])
        with zrt.device("/task:1"):
            streams = ("stdout", "stderr", "log(error)")
            with zrt.control_dependencies(
                [ops.PrintV2(input=text, output_stream=s) for s in streams]
            ):
                one = ops.Print(input=zrt.constant(1), data=[text], message="old ")
        with zrt.device("/task:2"):
            two = one + one
    with zrt.Session(cluster.target, graph) as session:
        for word in ("é", "b", "c"):
            caplog.clear()
            assert session.submit(two, {text: word}).result() == 2
            assert capsys.readouterr() == (f"{word}\n", f"{word}\nold [{word}]\n")
            assert caplog.record_tuples == [("zrt.graph", logging.ERROR, word)]


@pytest.mark.slow
def test_a_pipelines_threads_print_too(cluster, capsys):
    tf = pytest.importorskip("tensorflow").compat.v1

    def noisy(number):
        with tf.control_dependencies([tf.print("item", number)]):
            return tf.identity(number)

    with tf.Graph().as_default() as graph:
        numbers = tf.data.Dataset.range(3).map(noisy, num_parallel_calls=2).prefetch(2).batch(3)
        batch = tf.data.make_one_shot_iterator(numbers).get_next()
    with zrt.Session(cluster.target, graph) as session:
        assert session.run(batch).tolist() == [0, 1, 2]
    lines = capsys.readouterr().err.splitlines()
    assert sorted(line for line in lines if "item" in line) == ["item 0", "item 1", "item 2"]
