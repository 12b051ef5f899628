"""Rewrites that change a result on purpose, as TensorFlow's do."""

import numpy as np

import zrt


def test_the_logarithm_of_a_softmax_is_finite_where_the_probability_underflows():
    with zrt.Graph().as_default() as graph:
        logits = zrt.placeholder(np.float32, [1, 3])
        probabilities = zrt.raw_ops.Softmax(logits=logits)
        logarithms = np.log(probabilities)
    with zrt.Session(graph=graph) as session:
        found = session.run([probabilities, logarithms], {logits: [[110, 0, 0]]})
    assert [value.tolist() for value in found] == [[[1, 0, 0]], [[0, -110, -110]]]
