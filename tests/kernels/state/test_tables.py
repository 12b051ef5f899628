import numpy as np
import pytest

from tests.kernels.state.steps import Step, make_node
from zrt.framework import dtypes, errors
from zrt.framework.dtypes import INT32, INT64, STRING
from zrt.framework.shapes import Shape
from zrt.kernels.state.resources import lasting_key

WORDS = {"key_dtype": STRING, "value_dtype": INT32}


@pytest.fixture
def step():
    return Step()


def test_hash_table_is_initialised_once(step):
    table = step.HashTable(**WORDS)
    with pytest.raises(errors.FailedPreconditionError, match="not initialized"):
        step.LookupTableFind(table, b"a", -1)
    with pytest.raises(errors.FailedPreconditionError, match="two values"):
        step.InitializeTable(table, [b"a", b"a"], [1, 2])
    for _ in range(2):
        step.InitializeTable(table, [b"a", b"b"], [1, 2])
    assert step.LookupTableFind(table, [[b"b", b"c"]], -1).tolist() == [[2, -1]]
    with pytest.raises(errors.FailedPreconditionError, match="different data"):
        step.InitializeTable(table, [b"a"], [1])
    with pytest.raises(errors.UnimplementedError, match="cannot change"):
        step.LookupTableInsert(table, [b"c"], [3])


def test_mutable_table_holds_copies_of_tensors(step):
    table = step.MutableHashTableOfTensorsV2(**WORDS, value_shape=Shape((2,)))
    values = np.array([[1, 2], [3, 4]], np.int32)
    step.LookupTableInsertV2(table, [b"a", b"b"], values)
    values[:] = 0
    step.LookupTableRemoveV2(table, [b"a", b"z"])
    assert step.LookupTableFindV2(table, [b"a", b"b"], [8, 9]).tolist() == [[8, 9], [3, 4]]
    exported = step.LookupTableExportV2(table, Tkeys=STRING, Tvalues=INT32)
    assert [each.tolist() for each in exported] == [[b"b"], [[3, 4]]]


def test_dense_table_imports_only_the_buckets_in_use(step):
    table = step.MutableDenseHashTableV2(0, -1, value_dtype=INT32)
    step.LookupTableImportV2(table, [[0], [7], [-1], [0]], [[0], [5], [6], [0]])
    assert step.LookupTableSizeV2(table) == 1
    assert step.LookupTableFindV2(table, [7, 8], 9).tolist() == [5, 9]
    with pytest.raises(errors.InvalidArgumentError, match="empty or deleted"):
        step.LookupTableInsertV2(table, [0], [1])


def test_lost_table_fails_until_it_is_restored(step):
    attrs = {**WORDS, "use_node_name_sharing": True}
    step.scope.cluster.lost[lasting_key(make_node("MutableHashTableV2", [], **attrs))] = "SIGKILL"
    table = step.MutableHashTableV2(**attrs)
    with pytest.raises(errors.FailedPreconditionError, match="SIGKILL"):
        step.LookupTableInsertV2(table, [b"a"], [1])
    step.LookupTableImportV2(table, [b"a"], [1])
    assert step.LookupTableSizeV2(table) == 1


def ids_from_file(step, folder, text, **attrs):
    path = folder / "vocabulary.txt"
    path.write_bytes(text)
    table = step.HashTableV2(key_dtype=STRING, value_dtype=INT64)
    attrs = {"key_index": -2, "value_index": -1, **attrs}
    step.InitializeTableFromTextFileV2(table, bytes(path), **attrs)
    return step.LookupTableFindV2(table, [b"a", b"b"], np.int64(-1)).tolist()


@pytest.mark.parametrize(
    ("text", "attrs", "ids"),
    [
        (b"b\na", {}, [1, 0]),
        (b"\xef\xbb\xbfa\r\nb\r\n", {}, [0, 1]),
        (b"a\nb\n", {"vocab_size": 1, "offset": 5}, [5, -1]),
        (b"7,a\r\n8,b\r\n", {"key_index": 1, "value_index": 0, "delimiter": ","}, [7, 8]),
    ],
)
def test_table_from_a_file(step, tmp_path, text, attrs, ids):
    assert ids_from_file(step, tmp_path, text, **attrs) == ids


@pytest.mark.parametrize(
    ("text", "attrs", "message"),
    [
        (b"a\n\nb\n", {}, "Line 2 .* is empty"),
        (b"a\n", {"vocab_size": 2}, "has 1 lines"),
        (b"a\t1\nb\n", {"key_index": 0, "value_index": 1}, "Line 2 .* no int64 in column 1"),
    ],
)
def test_bad_file_is_refused_by_line(step, tmp_path, text, attrs, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        ids_from_file(step, tmp_path, text, **attrs)


@pytest.mark.parametrize(
    ("op", "marks"),
    [
        ("AnonymousHashTable", ()),
        ("AnonymousMutableHashTable", ()),
        ("AnonymousMutableHashTableOfTensors", ()),
        ("AnonymousMutableDenseHashTable", (-1, -2)),
    ],
)
def test_an_anonymous_table_is_new_each_time_and_leaves_nothing_behind(op, marks):
    step = Step()
    first, second = (
        getattr(step, op)(*marks, key_dtype=dtypes.INT32, value_dtype=dtypes.INT32)
        for _ in range(2)
    )
    step.LookupTableImportV2(first, [1], [5])
    assert step.LookupTableFindV2(first, [1, 2], 0).tolist() == [5, 0]
    assert step.LookupTableSizeV2(second) == 0
    assert len(step.scope.session) == len(step.scope.cluster) == 0


def test_a_dense_table_imports_a_plain_list_of_its_keys():
    """Which is what checkpoints of release 749ebb6 hold."""
    step, marks = Step(), (np.int64(0), np.int64(-1))
    table = step.MutableDenseHashTableV2(*marks, value_dtype=INT64, initial_num_buckets=4)
    for keys in (np.int64([9, 5, 2, 7]), np.int64([3, 1, 2])):
        step.LookupTableImportV2(table, keys, keys * 10)
        step.LookupTableRemoveV2(table, keys[:1])
        assert step.LookupTableFindV2(table, keys, np.int64(1)).tolist() == [1, *keys[1:] * 10]
        buckets, _ = step.LookupTableExportV2(table, Tkeys=INT64, Tvalues=INT64)
        assert sorted(buckets[buckets > 0]) == sorted(keys[1:])
