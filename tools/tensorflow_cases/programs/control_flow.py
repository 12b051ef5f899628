"""Conds, loops and calls in both of TensorFlow's styles, with gradients and state."""

import tensorflow.compat.v1 as tf

from tools.tensorflow_cases.encoding import Run


def _loop_with_gradient():
    x, count = tf.placeholder(tf.float32, [2]), tf.placeholder(tf.int32, ())
    scale = tf.Variable(0.5, use_resource=True)

    def body(i, y):
        return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: tf.sin(y) * scale, lambda: y * x)

    y = tf.while_loop(lambda i, _: i < count, body, [0, x])[1]
    results = [y, *tf.gradients(y, [x, scale])]
    return [Run(results, {x: [0.3, 2.0], count: n}) for n in (0, 1, 4)]


def loop_with_gradient_as_frames():
    return _loop_with_gradient()


def loop_with_gradient_as_functions():
    tf.enable_control_flow_v2()
    return _loop_with_gradient()


def calls_keep_the_order_of_their_effects():
    tf.enable_control_flow_v2()
    total, index = tf.Variable(1, use_resource=True), tf.placeholder(tf.int32, ())

    @tf.function(autograph=False)
    def step(index):
        total.assign(total * 2)
        tf.switch_case(index, [lambda: total.assign_add(1), lambda: total.assign_sub(100)])
        tf.debugging.assert_greater(total, 0)
        return total + 0

    result = step(index)
    return [*(Run(result, {index: i}) for i in (0, 0, 1)), total]


def queue_feeds_a_training_step():
    queue = tf.FIFOQueue(8, [tf.float32], [(2,)])
    w = tf.Variable([1.0, -1.0], use_resource=True)
    loss = tf.reduce_mean(tf.square(queue.dequeue_many(2) * w - 1))
    train = tf.train.MomentumOptimizer(0.05, 0.9).minimize(loss)
    fill = queue.enqueue_many([tf.reshape(tf.range(10.0), [5, 2]) / 4])
    return [fill, queue.close(), [loss, train], [loss, train], [loss, train], w]


def for_loop():
    total = tf.Variable(0, use_resource=True)

    @tf.function(input_signature=[tf.TensorSpec((), t) for t in (tf.int32, tf.int32, tf.resource)])
    def body(index, digits, handle):
        tf.raw_ops.AssignAddVariableOp(resource=handle, value=index)
        return digits * 10 + index, handle

    bounds = [tf.placeholder(tf.int32, ()) for _ in range(3)]
    loop = tf.raw_ops.For(
        **dict(zip(("start", "limit", "delta"), bounds, strict=True)),
        input=[0, total.handle],
        body=body.get_concrete_function(),
    )
    ranges = [(1, 4, 1), (9, 2, -3), (5, 5, 0), (1, 4, -1), (1, 4, 0)]
    return [*(Run(loop[0], dict(zip(bounds, r, strict=True))) for r in ranges), total]


def batch_function():
    scale, x = tf.Variable(3.0, use_resource=True), tf.placeholder(tf.float32, [None])

    @tf.nondifferentiable_batch_function(1, 8, 100, allowed_batch_sizes=[4, 8], autograph=False)
    def scaled(rows):
        return rows * scale, rows + 1

    return [Run(scaled(x), {x: [1.0, 2.0]})]
