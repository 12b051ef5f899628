"""Ops that only graphs from TensorFlow 1 and its optimizers hold."""

import numpy as np
import pytest

from tests.kernels.arrays.support import case, check, run
from zrt.framework.dtypes import BFLOAT16
from zrt.framework.errors import InternalError
from zrt.kernels import OPS

MATRICES = [[[4.0, 0.0], [0.0, 1.0]]]


@pytest.mark.parametrize(
    "call",
    [
        case("BatchCholesky", MATRICES, gives=[[[2, 0], [0, 1]]]),
        case("BatchMatrixBandPart", [[1, 2], [3, 4]], 0, -1, gives=[[1, 2], [0, 4]]),
        case("BatchFFT", [1, 1], gives=[2, 0]),
        case("BatchIFFT2D", [[2, 0]], gives=[[1, 1]]),
        case(
            "SparseMatMul",
            np.array([[1], [2]], BFLOAT16),
            [[3.0], [4.0]],
            transpose_a=True,
            gives=[[11]],
        ),
        case("DeviceIndex", device_names=("GPU", "CPU"), gives=1),
        case("DeviceIndex", device_names=("GPU", "TPU"), gives=2),
    ],
)
def test_older_ops(call):
    check(call)


def test_each_batch_name_has_the_kernel_of_its_successor():
    names = [name for name in OPS if name.startswith(("BatchMatrix", "BatchSvd", "BatchSelf"))]
    assert len(names) == 11
    assert all(OPS[name].kernel is OPS[name.removeprefix("Batch")].kernel for name in names)


@pytest.mark.parametrize("op", ["TruncateDiv", "TruncateMod"])
def test_truncating_by_zero_has_tensorflows_code(op):
    with pytest.raises(InternalError, match="division by zero"):
        run(op, [1, 2], [1, 0])
