import functools

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from zrt.values import packing
from zrt.values.program.exporter import Exporter

LARGE = 1 << 18
DTYPES = ["u1", ">i4", "f8", "c16", "M8[ns]", "m8[D]", "U3", "S5", "?", [("a", "i2"), ("b", "f8")]]
LAYOUTS = [
    lambda a: a,
    np.asfortranarray,
    lambda a: a.transpose(1, 2, 0),
    lambda a: a[::-1, :, ::2],
    lambda a: np.broadcast_to(a[:1], a.shape),
]


def pack(value):
    return packing.Draft(value, Exporter()).copied()


@pytest.mark.slow
@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sampled_from(DTYPES), st.sampled_from(LAYOUTS), st.sampled_from([2, LARGE // 2]))
def test_arrays_arrive_as_they_left_with_large_ones_out_of_band(dtype, layout, length):
    array = layout((np.arange(4 * length) % 97).astype(dtype).reshape(2, 2, length))
    tensors = pack({"array": array})
    arrived = packing.unpack(tensors)["array"]
    assert arrived.shape == array.shape and np.array_equal(arrived, array)
    assert arrived.dtype.newbyteorder("=") == array.dtype.newbyteorder("=")
    if length > 2:
        assert tensors[0].nbytes < 1000 and arrived.flags.writeable
        arrived[...] = np.zeros((), dtype)
        assert np.array_equal(packing.unpack(tensors)["array"], array)


def test_kinds_of_array_keep_their_kind():
    numbers = np.arange(LARGE)
    masked = np.ma.array(numbers, mask=numbers % 2, fill_value=-1, hard_mask=True)
    records = np.rec.fromarrays([numbers, numbers], names="a,b")
    sparse = scipy.sparse.diags_array(numbers, dtype=float).tocsr()
    tensors = pack([masked, records, sparse])
    assert tensors[0].nbytes < 2000
    new_masked, new_records, new_sparse = packing.unpack(tensors)
    assert new_masked.hardmask and np.array_equal(new_masked.filled(), masked.filled())
    assert new_records.b[-1] == LARGE - 1 and (new_sparse != sparse).nnz == 0


def test_tables_keep_their_buffers_out_of_band():
    pandas, arrow = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    numbers = np.arange(LARGE) + (1 << 60)
    frame = pandas.DataFrame({"n": numbers, "t": numbers.view("M8[ns]"), "x": 0.5})
    table = arrow.Table.from_pandas(frame)
    tensors = pack([frame, table])
    new_frame, new_table = packing.unpack(tensors)
    assert tensors[0].nbytes < 10_000 and new_frame.equals(frame) and new_table.equals(table)


def test_large_bytes_arrive():
    data = bytes(range(256)) * LARGE, bytearray(b"x" * 2 * LARGE)
    assert packing.unpack(pack(data)) == data


def test_an_unchanged_array_is_copied_once():
    array = np.zeros(LARGE)
    first, second = pack(array), pack([array])
    array[-1] = 1
    assert first[1] is second[1] and pack(array)[1] is not first[1]
    assert not packing.unpack(first).any()


def test_what_functions_share_is_pickled_once_until_it_changes():
    exporter, weights, batches = Exporter(is_owner=True), np.ones(LARGE), []

    def parts_with_weights(function):
        batches.append(batch := exporter.capture([function], {}))
        return {part for part in batch.manifest.parts.values() if len(part.tensors) > 1}

    first = parts_with_weights(lambda: weights[0])
    assert len(first) == 1 and parts_with_weights(functools.partial(np.dot, weights)) == first
    weights[0] = 2
    assert len(parts_with_weights(lambda: weights[1]) - first) == 1
