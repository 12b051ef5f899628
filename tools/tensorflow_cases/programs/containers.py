"""Lists, TensorArrays, tables, temporary variables, and tensors of handles."""

import numpy as np
import tensorflow.compat.v1 as tf

from tools.tensorflow_cases.encoding import Run

R = tf.raw_ops
_SCALAR = np.int32([])


def _list(values):
    return R.TensorListFromTensor(tensor=values, element_shape=_SCALAR)


def _values(handle):
    return R.TensorListStack(input_handle=handle, element_shape=_SCALAR, element_dtype=tf.float32)


def concat_with_leading_dims():
    empty = R.TensorListReserve(element_shape=-1, num_elements=3, element_dtype=tf.float32)
    one = R.TensorListSetItem(input_handle=empty, index=1, item=[7.0, 8.0])
    lengths = tf.placeholder(tf.int64)
    joined = R.TensorListConcatV2(
        input_handle=one, element_shape=[-1], leading_dims=lengths, element_dtype=tf.float32
    )
    return [Run(joined, {lengths: np.int64(dims)}) for dims in ([1, 2, 4], [3], [])]


def tensors_of_lists():
    a, b = _list([1.0, 2.0]), _list([3.0])
    pair = tf.stack([a, b])
    square = tf.stack([pair, pair[::-1]])
    pushed = R.TensorListPushBackBatch(input_handles=pair, tensor=[8.0, 9.0])
    chained = R.TensorListConcatLists(input_a=pair, input_b=pushed, element_dtype=tf.float32)
    nested = R.TensorListGetItem(
        input_handle=_list(pair), index=1, element_shape=_SCALAR, element_dtype=tf.variant
    )
    picked = [
        pair[0],
        *tf.unstack(chained, 2),
        tf.gather(pair, 1),
        square[1, 1],
        tf.reshape(tf.reshape(b, [1, 1]), []),
        tf.tile(pair, [2])[3],
        tf.fill([2], a)[1],
        tf.add_n([pair[0], a]),
        nested,
    ]
    return [[list(map(_values, picked)), tf.shape(square, out_type=tf.int64)]]


def queue_chosen_from_a_list():
    queues = [tf.FIFOQueue(4, tf.int32) for _ in range(3)]
    index = tf.placeholder(tf.int32, ())
    chosen = tf.QueueBase.from_list(index, queues)
    put, sizes = chosen.enqueue(index * 10), [queue.size() for queue in queues]
    return [*(Run(put, {index: i}) for i in (2, 0, 2)), sizes, Run(chosen.dequeue(), {index: 2})]


def gradient_of_a_split_into_an_array_that_grows():
    x = tf.constant([[1.0], [2.0], [3.0]])
    array = tf.TensorArray(tf.float32, 2, dynamic_size=True, infer_shape=False)
    array = array.split(x, [1, 2]).write(2, [[4.0], [5.0]])
    return [tf.gradients(array.concat() * [[1.0], [2.0], [3.0], [4.0], [5.0]], x)]


def _dense_table(empty, deleted, default, buckets=4):
    empty, default = tf.constant(empty), tf.constant(default)
    return tf.lookup.experimental.DenseHashTable(
        empty.dtype, default.dtype, default, empty, deleted, buckets, checkpoint=False
    )


def _exercise(keys, empty, deleted, values, default):
    table, copy = (_dense_table(empty, deleted, default) for _ in range(2))
    keys, exported = tf.constant(keys), table.export()
    restore = R.LookupTableImportV2(
        table_handle=copy.resource_handle, keys=exported[0], values=exported[1]
    )
    return [
        table.insert(keys[:3], values[:3]),
        exported,
        table.remove(keys[1:2]),
        exported,
        restore,
        [copy.export(), copy.size(), copy.lookup(keys)],
        copy.insert(keys[2:], values[2:]),
        [copy.export(), copy.size(), copy.lookup(keys)],
    ]


def dense_table_of_integers():
    keys = np.int64([11, 15, -5, 3, 2**40, 19])
    return _exercise(keys, np.int64(0), -1, np.arange(6.0), np.float64(-1))


def dense_table_of_strings():
    keys = [b"brain", b"salad", b"surgery", b"a", b"a longer key than eight bytes"]
    return _exercise(keys, b"", b"$", np.arange(5), np.int64(-1))


def dense_table_of_vectors():
    keys = np.int64([[1, 2], [2, 1], [0, 7], [-3, 9], [5, 5]])
    return _exercise(keys, np.int64([0, 0]), [0, 1], keys * 2, np.int64([-1, -2]))


def _unshaped(value):
    """So that the kernel checks it, rather than the graph's builder."""
    return tf.placeholder_with_default(np.int64(value), None)


def invalid_tables():
    def dense(empty=0, deleted=1, **attrs):
        marks = {"empty_key": _unshaped(empty), "deleted_key": _unshaped(deleted)}
        return R.MutableDenseHashTableV2(**marks, value_dtype=tf.int64, **attrs)

    tables = [
        dense(initial_num_buckets=12),
        dense(initial_num_buckets=2),
        dense(max_load_factor=1.0),
        dense(value_shape=[2, 2]),
        dense([[0]], [[1]]),
        dense([0, 0], [1]),
        R.MutableHashTableOfTensorsV2(key_dtype=tf.int64, value_dtype=tf.int64, value_shape=[1, 2]),
    ]
    find = R.LookupTableFindV2(
        table_handle=dense(), keys=_unshaped([[2, 3]]), default_value=np.int64(0)
    )
    return [*(R.LookupTableSizeV2(table_handle=table) for table in tables), find]


def temporary_variables():
    def filled(name=""):
        return tf.assign(R.TemporaryVariable(shape=[1], dtype=tf.float32, var_name=name), [2.0])

    def destroy(ref, name):
        return R.DestroyTemporaryVariable(ref=ref, var_name=name)

    twice = filled("twice")
    with tf.control_dependencies([destroy(twice, "twice")]):
        again = destroy(twice, "twice")
    looped = tf.while_loop(
        lambda total: total[0] < 5, lambda total: total + destroy(filled("t"), "t"), [tf.zeros(1)]
    )
    return [
        destroy(filled("a"), "a"),
        destroy(filled("a"), "b"),
        again,
        looped,
    ]
