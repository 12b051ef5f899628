"""What training programs use beside their layers: samplers, accumulators and critical sections."""

import numpy as np
import tensorflow.compat.v1 as tf

from tools.tensorflow_cases.encoding import Run


def candidate_samplers():
    true_classes, weights = np.int64([[1, 2], [2, 6]]), [5, 1, 0.5, 9, 2, 2, 7, 1, 3, 4]
    draws = []
    for unique in (False, True):
        common = {"true_classes": true_classes, "num_true": 2, "num_sampled": 5, "unique": unique}
        fixed = tf.random.fixed_unigram_candidate_sampler
        draws += [
            tf.random.uniform_candidate_sampler(**common, range_max=7, seed=1),
            tf.random.log_uniform_candidate_sampler(**common, range_max=30, seed=2),
            tf.random.learned_unigram_candidate_sampler(**common, range_max=9, seed=3),
            fixed(**common, range_max=10, unigrams=weights, distortion=0.75, seed=4),
            fixed(**common, range_max=12, unigrams=weights, num_reserved_ids=2, seed=5),
            fixed(**common, range_max=7, unigrams=weights + weights[:4], num_shards=2, seed=6),
        ]
    return [draws] * 3


def sampled_softmax():
    weights = tf.Variable(tf.random.stateless_normal([20, 3], [1, 2]), use_resource=True)
    ids = tf.SparseTensor([[0, 0], [0, 1], [1, 0]], np.int64([4, 9, 4]), [2, 2])
    inputs = tf.sparse.segment_mean(weights, ids.values, [0, 0, 1], sparse_gradient=True)
    labels = np.int64([[0], [5]])
    loss = tf.nn.sampled_softmax_loss(weights, tf.zeros(20), labels, inputs, 6, 20, seed=7)
    return [[loss, tf.train.GradientDescentOptimizer(0.5).minimize(loss)]] * 3


def dense_accumulator():
    gradient, step = tf.placeholder(tf.float32), tf.placeholder(tf.int64, ())
    runs = []
    for reduction in ("MEAN", "SUM"):
        total = tf.ConditionalAccumulator(tf.float32, [None], reduction_type=reduction)
        apply, count = total.apply_grad(gradient, step), total.num_accumulated()

        def add(value, at, apply=apply):
            return Run(apply, {gradient: value, step: np.int64(at)})

        runs += [add([1.0, 2.0], 0), add([3.0], 0), add([[1.0]], 0), add([5.0, 0.0], 4), count]
        runs += [total.take_grad(0), total.take_grad(1), add([9.0], 0), count, add([9.0], 1)]
        runs += [total.set_global_step(3), add([1.0], 2), total.take_grad(1)]
    return runs


def sparse_accumulator():
    total = tf.SparseConditionalAccumulator(tf.float32, [4, 2])
    return [
        total.apply_grad([0, 2], [[1.0, 2.0], [3.0, 4.0]], [4, 2]),
        total.apply_grad([2, 3], [[5.0, 6.0], [7.0, 8.0]]),
        total.apply_grad([4], [[0.0, 0.0]]),
        total.apply_grad([1], [[0.0]]),
        total.num_accumulated(),
        total.take_grad(2),
    ]


def critical_section():
    section, counter = tf.CriticalSection(), tf.Variable(0, use_resource=True)
    limit = tf.placeholder(tf.int32, ())

    def increment():
        value = counter.read_value()
        with tf.control_dependencies([tf.debugging.assert_less(value, limit)]):
            return counter.assign(value + 1)

    all_three = tf.add_n([section.execute(increment) for _ in range(3)])
    return [*(Run(all_three, {limit: value}) for value in (9, 0, 9)), counter]


def sparse_batches():
    x = tf.SparseTensor([[0, 1], [2, 0], [2, 2]], [b"a", b"b", b"c"], [3, 3])
    y = tf.SparseTensor([[1, 4]], [b"d"], [2, 5])
    results = [tf.io.deserialize_many_sparse(tf.io.serialize_many_sparse(x), tf.string)]
    for kind in (tf.string, tf.variant):
        one, other = (tf.io.serialize_sparse(z, out_type=kind) for z in (x, y))
        rows = tf.io.serialize_many_sparse(x, out_type=kind)
        for serialized in (one, tf.stack([one, other])[None], rows):
            results.append(
                tf.raw_ops.DeserializeSparse(serialized_sparse=serialized, dtype=tf.string)
            )
    results[0] = results[0].indices, results[0].values, results[0].dense_shape
    return [results]


def parallel_stack():
    x = tf.placeholder(tf.float32, [2])
    return [Run(tf.parallel_stack([x, 2 * x, -x]), {x: [1.0, 2.0]})]
