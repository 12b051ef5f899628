"""Tensors of variants, through the ops that TensorFlow itself cannot rearrange them with."""

import pickle

import numpy as np
from numpy.testing import assert_array_equal

from tests.kernels.state.steps import Step
from zrt.framework.dtypes import FLOAT32
from zrt.kernels.context import PrivateMemory
from zrt.kernels.state.resources import retained

SCALAR = np.int32([])


def test_a_list_survives_every_rearrangement():
    step = Step()
    one = step.TensorListFromTensor([1.0, 2.0], SCALAR)
    pair = step.ConcatV2(step.ExpandDims(one, 0), step.BroadcastTo(one, [1]), 0)
    kept = pickle.loads(pickle.dumps(retained(pair, PrivateMemory())))
    picked = [step.Squeeze(step.Slice(pair, [1], [1])), step.GatherNd(kept, [0])]
    zeros = step.Gather(step.ZerosLike(pair), 1)
    values = [step.TensorListStack(x, SCALAR, element_dtype=FLOAT32) for x in (*picked, zeros)]
    assert_array_equal(values, [[1, 2], [1, 2], [0, 0]])
