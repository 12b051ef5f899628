"""Ref variables, whose reads share the variable's buffer."""

import tensorflow.compat.v1 as tf

from tools.tensorflow_cases.encoding import Run


def _variable(value, **options):
    return tf.Variable(value, use_resource=False, **options)


def _after(effect, compute):
    with tf.control_dependencies([effect]):
        return compute()


def _repeat(count, step, initial=0.0):
    def body(i, value):
        value = step(value)
        return _after(value, lambda: i + 1), value

    return tf.while_loop(lambda i, _: i < count, body, [0, initial], parallel_iterations=1)[1]


def squared_in_a_loop():
    v = _variable(2.0)
    return [_repeat(4, lambda total: total + tf.assign(v, tf.square(v))), v]


def read_in_the_predicate():
    v = _variable(0)

    def body(i):
        return _after(tf.assign_add(v, 3), lambda: i + 1)

    return [tf.while_loop(lambda i: v + 0 * i < 10, body, [0], parallel_iterations=1), v]


def nested_loops_and_conds():
    v, w = _variable(1.0), _variable(0.0)
    limit = tf.placeholder(tf.float32, ())

    def inner(total):
        update = tf.cond(v < limit, lambda: tf.assign(v, 2 * v), lambda: tf.assign_add(w, v + w))
        return _after(update, lambda: total + v - w)

    def outer(total):
        total = _repeat(2, inner, total)
        return _after(_after(total, lambda: tf.assign(v, v - 1)), lambda: total + v)

    total = _repeat(3, outer)
    results = [total, _after(total, lambda: v * 10), w]
    return [Run(results, {limit: 4.0}), Run(results, {limit: 50.0})]


def read_after_an_update():
    v = _variable([1.0, 2.0])
    copied, aliased = v + 0, tf.identity(v)
    update = _after(tf.group(copied, aliased), lambda: tf.assign_add(v, [10.0, 10.0]))
    in_cond = _after(update, lambda: tf.cond(v[0] > 5, lambda: v * 3, lambda: -v))
    return [[copied, _after(update, lambda: [v * 2, aliased * 2]), in_cond]]


def fetches_see_the_whole_step():
    v = _variable(1)
    first = tf.assign_add(v, 1)
    second = _after(first, lambda: tf.assign_add(v, 10))
    return [[v, first, second.op, v.value()]]


def assign_of_another_size_leaves_earlier_reads():
    v, values = _variable([1, 2]), tf.placeholder(tf.int32)
    earlier = tf.identity(v)
    update = _after(earlier, lambda: tf.assign(v, values, validate_shape=False))
    results = [_after(update, lambda: earlier * 1), earlier]
    return [Run(results, {values: [3, 4]}), Run(results, {values: [5, 6, 7]}), v]


def trained_in_a_loop():
    w = _variable([3.0, -2.0])
    optimizer = tf.train.GradientDescentOptimizer(0.1)

    def step(total):
        loss = tf.reduce_sum(tf.square(w - 1))
        update = _after(loss, lambda: optimizer.apply_gradients([(2 * (w - 1), w)]))
        return _after(update, lambda: total + loss)

    return [_repeat(5, step), w]
