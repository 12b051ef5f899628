import functools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.state.steps import Step

WORDS = st.lists(st.integers(0, 2), max_size=7).map(tuple)


@functools.cache
def by_definition(a, b):
    if not a or not b:
        return len(a) + len(b)
    replaced = by_definition(a[1:], b[1:]) + (a[0] != b[0])
    return min(replaced, by_definition(a[1:], b) + 1, by_definition(a, b[1:]) + 1)


def as_sparse(word):
    indices = np.int64([(0, place) for place in range(len(word))]).reshape(-1, 2)
    return indices, np.int32(word), np.int64([1, len(word)])


@settings(max_examples=50, derandomize=True, deadline=None)
@given(WORDS, WORDS)
def test_the_distance_is_the_fewest_edits(a, b):
    distances = Step().EditDistance(*as_sparse(a), *as_sparse(b), normalize=False)
    assert distances.tolist() == [by_definition(a, b)]
