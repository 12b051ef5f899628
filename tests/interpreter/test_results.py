import weakref

import numpy as np
import pytest

from zrt.framework import dtypes, errors
from zrt.interpreter.results import outputs_of
from zrt.values import buffers, packing
from zrt.values.program.exporter import Exporter

LARGE = 1 << 16
F64 = dtypes.FLOAT64


def outputs(make, *wanted):
    return outputs_of([make()], wanted, "f", Exporter())


@pytest.mark.parametrize("shape", [lambda a: a, lambda a: a.reshape(2, -1).T, lambda a: [a]])
def test_a_result_that_the_function_cannot_rewrite_is_not_copied(shape):
    addresses = []

    def make():
        array = buffers.empty(8 * LARGE).view(F64)  # in the arena, as in an interpreter
        addresses.append(array.ctypes.data)
        return shape(array)

    assert outputs(make, F64)[0].ctypes.data == addresses[0]
    (packed,) = outputs(make, dtypes.OBJECT)
    assert packed.tensors[1].ctypes.data == addresses[1]


@pytest.mark.parametrize("size", [4, LARGE])
@pytest.mark.parametrize("give", [lambda a: a, lambda a: a[::-1], lambda a: np.asarray(a.data)])
def test_a_result_that_the_function_keeps_is_copied(size, give):
    kept = np.ones(size)
    array, packed = outputs(lambda: (give(kept), {"a": give(kept)}), F64, dtypes.OBJECT)
    kept[:] = 2
    assert array.max() == packing.unpack(packed.tensors)["a"].max() == 1


def test_a_weak_reference_counts_as_keeping():
    references = []

    def make():
        references.append(weakref.ref(array := np.ones(LARGE)))
        return array

    assert outputs(make, F64)[0].all() and references[0]() is None


@pytest.mark.parametrize(
    ("returned", "types", "message"),
    [
        (1.5, [dtypes.INT32], "it has dtype float64"),
        (1 << 40, [dtypes.INT32], "out of range"),
        (None, [F64], "it is None"),
        (1, [dtypes.STRING], "type int"),
        (1, [F64, F64], "one value, but Tout lists 2"),
        ((1, 2, 3), [F64, F64], "3 values"),
        ({"a": 1}, [F64], "zrt.Object"),
        (np.ma.masked_equal([1.0, 2.0], 1), [F64], "lose its mask.*zrt.Object"),
        ((n for n in ()), [dtypes.OBJECT], "cannot be pickled.*generator"),
    ],
)
def test_results_are_checked(returned, types, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        outputs(lambda: returned, *types)
