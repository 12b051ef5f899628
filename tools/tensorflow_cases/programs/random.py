"""Random ops that keep state, over several runs."""

import tensorflow.compat.v1 as tf

R = tf.raw_ops


def seeded_ops_continue_their_streams():
    tf.set_random_seed(11)
    draws = [
        draw([5], dtype=dtype)
        for draw in (tf.random.uniform, tf.random.normal, tf.random.truncated_normal)
        for dtype in (tf.float16, tf.bfloat16, tf.float32, tf.float64)
    ]
    draws += [tf.random.uniform([5], -9, 2**30, dtype) for dtype in (tf.int32, tf.int64)]
    draws += [tf.random.shuffle(tf.range(count)) for count in (1, 5, 6)]
    logits = tf.constant([[0.0, 1.0, 2.0], [1.0, 1.0, 0.0]])
    draws += [tf.random.categorical(tf.cast(logits, t), 5) for t in (tf.float32, tf.float64)]
    draws.append(R.RandomUniform(shape=[2], dtype=tf.float32, seed=-1, seed2=0))
    return [draws] * 3


def large_draws():
    shape, seed = [300, 251], [1, 2]
    draws = [
        tf.random.stateless_uniform(shape, seed),
        tf.random.stateless_uniform(shape, seed, 0, 1000, tf.int64),
        tf.random.stateless_normal(shape, seed),
        tf.random.stateless_truncated_normal(shape, seed),
        tf.random.stateless_truncated_normal(shape, seed, dtype=tf.float64),
    ]
    return [[x[::23, -1] for x in draws]]


def seeded_op_in_a_loop():
    def body(i, total):
        return i + 1, 2 * total + tf.random.normal([2], seed=5)

    return [tf.while_loop(lambda i, _: i < 3, body, [0, tf.zeros(2)], parallel_iterations=1)] * 2


def generator_advances_its_variable():
    state = tf.Variable([-300, 7, 99], dtype=tf.int64, use_resource=True)
    common = {"resource": state.handle, "algorithm": 1, "shape": [3]}
    return [
        R.StatefulUniform(**common),
        R.StatefulStandardNormalV2(**common, dtype=tf.float64),
        R.StatefulTruncatedNormal(**common),
        R.StatefulUniformFullInt(**common),
        R.StatefulUniformInt(**common, minval=-5, maxval=5),
        R.RngReadAndSkip(resource=state.handle, alg=1, delta=5),
        R.RngSkip(resource=state.handle, algorithm=1, delta=2),
        state,
    ]


def shuffle_queue():
    queue = tf.RandomShuffleQueue(20, 2, tf.int32, shapes=[()], seed=3)
    fill, one = queue.enqueue_many([tf.range(9)]), queue.dequeue()
    return [fill, one, queue.dequeue_many(4), fill, one, queue.close(), queue.dequeue_up_to(20)]
