"""Running one function on arrays and on tensors, and comparing the two."""

import warnings

import numpy as np

import zrt

DTYPES = [np.dtype(code) for code in "?bhilBHILefdFD"]
# How much of its array's shape a placeholder is told.
KNOWLEDGE = {
    "shape": lambda array: array.shape,
    "rank": lambda array: (None,) * array.ndim,
    "nothing": lambda array: None,
}


def on_arrays(function, arrays):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return function(*arrays)


def on_tensors(function, arrays, knowledge="shape"):
    """The function's result in the default graph, and the feeds that it needs."""
    feeds = {zrt.placeholder(a.dtype, KNOWLEDGE[knowledge](a)): a for a in arrays}
    return function(*feeds), feeds


def assert_same(built, actual, expected, label=""):
    if isinstance(expected, tuple | list):
        for triple in zip(built, actual, expected, strict=True):
            assert_same(*triple, label)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert built.dtype == actual.dtype == expected.dtype, label
    assert actual.shape == expected.shape, label
    if built.get_shape() is not None:
        for claimed, size in zip(built.get_shape(), expected.shape, strict=True):
            assert claimed in (None, size), label
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    tolerance = 8 * float(np.finfo(expected.dtype).resolution)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=label)


def check_all(session, cases):
    """One run for all cases: each a label, a function, its arrays and a key of KNOWLEDGE."""
    built, feeds = [], {}
    for _, function, arrays, knowledge in cases:
        result, needed = on_tensors(function, arrays, knowledge)
        built.append(result)
        feeds.update(needed)
    results = session.run(built, feeds)
    for (label, function, arrays, _), tensors, actual in zip(cases, built, results, strict=True):
        assert_same(tensors, actual, on_arrays(function, arrays), label)
