"""Input pipelines. Each iterator is read until after its end."""

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf

from tools.tensorflow_cases.encoding import Run

Dataset = tf2.data.Dataset
count = Dataset.range


def _read(dataset, times):
    element = tf.data.make_one_shot_iterator(dataset).get_next()
    return [tf.nest.flatten(element, expand_composites=True)] * times


def _whole(dataset):
    """All the scalars of a dataset, in one vector."""
    return tf.data.experimental.get_single_element(dataset.batch(1000))


def sources_and_sequences():
    words = Dataset.from_tensor_slices({"word": [b"a", b"", b"c\0"], "pair": np.eye(3, 2)})
    datasets = [
        count(9, -4, -3, output_type=tf.int32),
        count(20).skip(3).take(11).shard(3, 1).repeat(2),
        count(3).concatenate(Dataset.from_tensors(np.int64(7))).prefetch(2),
        count(3).repeat().take(8).cache().repeat(2),
        count(0).repeat().concatenate(count(4).skip(-1)).concatenate(count(2).take(-1)),
        tf2.data.experimental.from_list([4, 5, 6]),
        Dataset.counter(5, 2).take(3),
        count(7).batch(3).unbatch(),
        count(9).map(lambda n: n * n % 7).unique(),
    ]
    sizes = [dataset.cardinality() for dataset in datasets[:-2]]
    sizes += [count(10).batch(4, drop).cardinality() for drop in (False, True)]
    sizes += [count(10).window(3, 2, 2, drop).cardinality() for drop in (False, True)]
    sizes += [count(1).repeat().cardinality(), count(3).filter(lambda x: x > 0).cardinality()]
    zipped = Dataset.zip((words, count(5))).enumerate()
    return [list(map(_whole, datasets)), sizes, *_read(zipped, 5), *_read(words.batch(2), 3)]


def batches_and_windows():
    rows = count(5).map(lambda n: (tf.range(n), tf.fill([n % 2, 2], "x"), n))
    padded = rows.padded_batch(2, ([None], [2, None], []), (np.int64(-1), "pad", np.int64(0)))
    runs = [*_read(padded, 4), *_read(rows.batch(2), 4), *_read(count(5).batch(2, True), 3)]
    runs += _read(count(5).map(tf.range).padded_batch(2, [2]), 4)
    runs += _read(count(4).map(tf.range).ragged_batch(3), 3)
    runs += _read(count(11).batch(4).rebatch([2, 3], drop_remainder=True), 5)
    for settings in [(3, 1, 1, True), (3, 2, 2, False), (2, 5, 1, False)]:
        windows = count(8).window(*settings).flat_map(lambda part: part.concatenate(count(-1, 0)))
        runs.append(_whole(windows))
    buckets = count(7).map(tf.range).bucket_by_sequence_length(tf.size, [3, 5], [2, 3, 1])
    return runs + _read(buckets, 6)


def examples():
    def record(n):
        values = {"x": {"float_list": {"value": [n]}}, "v": {"int64_list": {"value": range(n % 3)}}}
        values["r"] = values["v"]
        example = tf.train.Example(features={"feature": values})
        return example.SerializeToString(deterministic=True)

    records = Dataset.from_tensor_slices(list(map(record, range(5))))
    features = {"x": tf.io.FixedLenFeature([], tf.float32), "v": tf.io.VarLenFeature(tf.int64)}
    one_by_one = records.map(lambda x: tf.io.parse_single_example(x, features), 2).batch(3)
    features["r"] = tf.io.RaggedFeature(tf.int64)
    together = records.batch(3).apply(tf2.data.experimental.parse_example_dataset(features))
    return [*_read(one_by_one, 3), *_read(together, 3), *_read(together.unbatch(), 3)]


def functions_with_control_flow():
    def collatz(n):
        def step(n, steps):
            return tf.cond(n % 2 > 0, lambda: 3 * n + 1, lambda: n // 2), steps + 1

        return tf.while_loop(lambda n, _: n > 1, step, [n, 0])[1]

    def inner(n):
        return Dataset.from_tensors(n).repeat(n % 4)

    datasets = [
        count(1, 30).map(collatz, num_parallel_calls=3),
        count(20).filter(lambda n: n % 3 > 0).take_while(lambda n: n < 15),
        count(6).flat_map(lambda n: count(n).map(lambda m: m * n)),
        count(6).scan(np.int64(1), lambda total, n: (total + n, total * n)),
        count(5).map(lambda n: count(n).reduce(n, tf.add)),
        count(4).map(lambda n: tf.reduce_sum(tf.map_fn(tf.square, tf.range(n)))),
        count(9).apply(tf.data.experimental.map_and_batch(tf.square, 4)).unbatch(),
        count(12).interleave(inner, 3, 2),
        count(12).interleave(inner, 2),
        count(12).interleave(inner, 3, 2, num_parallel_calls=2),
        count(12).interleave(inner, 4, num_parallel_calls=tf2.data.AUTOTUNE),
        count(12).apply(tf.data.experimental.parallel_interleave(inner, 3)),
    ]
    return [list(map(_whole, datasets))]


def seeded_orders():
    once = count(10).shuffle(4, seed=1, reshuffle_each_iteration=False)
    shuffled = count(7).shuffle(100, seed=3)
    datasets = [
        once.repeat(2),
        count(10).shuffle(4, seed=2).repeat(3),
        count(10).shuffle(4, seed=2).batch(3).repeat(3).unbatch(),
        count(10).shuffle(4, seed=2).batch(3).repeat().unbatch().take(25),
        count(5).repeat(3).shuffle(6, seed=0),
        count(5).apply(tf.data.experimental.shuffle_and_repeat(3, 3, seed=4)),
        Dataset.random(seed=5).take(3).repeat(2),
        Dataset.random(seed=5, rerandomize_each_iteration=True).take(3).repeat(2),
        Dataset.sample_from_datasets([count(5), count(10, 14)], [0.3, 0.7], seed=6),
    ]
    iterators = [tf.data.make_initializable_iterator(dataset.batch(100)) for dataset in datasets]
    runs = [[i.initializer for i in iterators], [i.get_next() for i in iterators]]
    iterator = tf.data.make_initializable_iterator(shuffled.batch(7).repeat(2))
    return [*runs, *[iterator.initializer, *[iterator.get_next()] * 3] * 2]


def random_ops_in_functions():
    tf.set_random_seed(7)
    noisy = count(2).map(lambda _: tf.random.uniform([2])).repeat(2).batch(4)
    iterator = tf.data.make_initializable_iterator(noisy)
    inner = tf2.function(lambda: next(iter(count(2).map(lambda _: tf.random.uniform([2])))))
    return [iterator.initializer, iterator.get_next(), inner()] * 2


def errors_leave_the_iterator_usable():
    def checked(text):
        return tf.strings.to_number(text)

    texts = Dataset.from_tensor_slices(["1", "x", "3", "4", "y", "6"])
    return [
        *_read(texts.map(checked), 7),
        *_read(Dataset.zip((texts.map(checked, 2).prefetch(1), count(9))), 7),
        *_read(texts.map(checked).prefetch(1).batch(2), 5),
        *_read(count(2).apply(tf.data.experimental.assert_cardinality(3)), 3),
        _whole(texts.map(checked).ignore_errors()),
    ]


def initializers_capture_feeds_tables_and_variables():
    words, scale = tf.placeholder(tf.string, [None]), tf.placeholder(tf.int64, [])
    pairs = Dataset.zip((Dataset.from_tensor_slices(["a", "b"]), count(1, 3)))
    table = tf.lookup.StaticHashTable(tf2.data.experimental.DatasetInitializer(pairs), -1)
    calls = tf.Variable(np.int64(0), use_resource=True)
    dataset = Dataset.from_tensor_slices(words)
    dataset = dataset.map(lambda word: table.lookup(word) * scale + calls.assign_add(1))
    options = tf2.data.Options()
    options.experimental_optimization.inject_prefetch = False
    iterator = tf.data.make_initializable_iterator(dataset.with_options(options))
    element = iterator.get_next()
    return [
        element,
        Run(iterator.initializer, {words: [b"b", b"z", b"a"], scale: np.int64(10)}),
        element,
        calls.assign(100),
        element,
        Run(iterator.initializer, {words: [b"a"], scale: np.int64(1000)}),
        element,
        element,
        calls.read_value(),
    ]


def one_iterator_for_several_datasets():
    iterator = tf.data.Iterator.from_structure(tf.int64, [])
    optional = iterator.get_next_as_optional()
    value = tf.cond(optional.has_value(), optional.get_value, lambda: np.int64(-1))
    first, second = (iterator.make_initializer(count(start, 3)) for start in (0, 2))
    return [first, value, second, value, value]


def loops_over_datasets_in_functions():
    weight = tf.Variable(1.0, use_resource=True)
    total, steps = (tf.Variable(0.0, use_resource=True, name=name) for name in ("total", "steps"))

    @tf2.function
    def train(values):
        dataset = Dataset.from_tensor_slices(values).map(lambda x: x * weight)
        batches = dataset.shuffle(3, seed=1).batch(2).prefetch(1)
        seen = 0.0
        for _ in tf.range(2):
            for batch in batches:
                total.assign(total * 0.5 + batch[0])
                steps.assign_add(1.0)
                seen += 1.0
        for x in dataset:
            if x > 3:
                break
            weight.assign_add(0.0 * steps.assign_add(x))
        for window in dataset.window(2):
            for x in window:
                seen = seen * 0.5 + x
        iterator = iter(dataset.repeat())
        for x in iterator:
            seen += x
            if seen > 40:
                break
        return seen + next(iterator)

    @tf2.function
    def add_up(dataset):
        return dataset.reduce(0.0, lambda a, b: a + b)

    outside = Dataset.from_tensor_slices([1.0, 2.0]).map(lambda x: x + weight)
    both = outside.reduce(0.0, lambda _, x: total.assign_add(x) * steps.assign_add(1.0))
    state = [total.read_value(), steps.read_value()]
    return [train(tf.constant([1.0, 2.0, 3.0, 4.0, 5.0])), state, add_up(outside), both, state]
