"""Every supported function gives numpy's result, or raises where numpy does."""

import re

import numpy as np
import pytest

import zrt
from tests.graph.comparing import KNOWLEDGE, assert_same, on_arrays
from tests.graph.random_calls import TEMPLATES, draw
from zrt.graph import array_methods, nesting
from zrt.graph.graph import Symbolic

# What docs/graphs.md says that zrt refuses while building.
REFUSALS = "is not supported on tensors|The number of dimensions of .* must be known"


def is_tolerated_by_numpy_only(call):
    """The calls that docs/graphs.md lists as errors although numpy takes them."""
    hidden = [array for name, array in call.arrays.items() if call.knowledge[name] == "nothing"]
    has_hidden_scalar = any(array.ndim == 0 for array in hidden)
    has_hidden_mask = call.template.startswith("x[") and any(
        array.dtype == bool and array.ndim > 1 for array in hidden
    )
    is_empty = any(array.size == 0 for array in call.arrays.values())
    skips_checks = is_empty and call.template.startswith(("np.take", "np.tile", "np.repeat"))
    # numpy 2.0 only warns of this; later versions raise.
    finds_in_scalar = re.search(r"nonzero|where\(x\)", call.template) and not call.arrays["x"].ndim
    return has_hidden_scalar or has_hidden_mask or skips_checks or finds_in_scalar


def check(session, call):
    """Whether numpy and zrt both gave a result."""
    try:
        expected = nesting.flatten(on_arrays(call, call.arrays.values()))[0]
    except (ValueError, TypeError, IndexError, ZeroDivisionError):
        expected = None
    feeds = {
        zrt.placeholder(array.dtype, KNOWLEDGE[call.knowledge[name]](array)): array
        for name, array in call.arrays.items()
    }
    try:
        built = nesting.flatten(call(*feeds))[0]
        tensors = [item for item in built if isinstance(item, Symbolic)]
        results = iter(session.run(tensors, feeds) if tensors else ())
    except (zrt.errors.InvalidArgumentError, zrt.errors.UnimplementedError) as error:
        is_fair = re.search(REFUSALS, error.message) or is_tolerated_by_numpy_only(call)
        assert expected is None or is_fair, f"{call} raised {error}"
        return False
    assert expected is not None, f"numpy raises for {call}"
    for item, value in zip(built, expected, strict=True):
        if isinstance(item, Symbolic):
            assert_same(item, next(results), value, str(call))
        else:
            assert np.array_equal(item, value), str(call)
    return True


def check_seeds(cluster, templates, seeds):
    with zrt.Graph().as_default() as graph, zrt.Session(cluster.target, graph) as session:
        return [check(session, draw(template, seed)) for template in templates for seed in seeds]


@pytest.mark.slow
def test_one_call_of_each_form(shared_cluster):
    gave_results = check_seeds(shared_cluster, TEMPLATES, [0])
    assert 0.4 < np.mean(gave_results) < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("part", range(8))
def test_many_calls_of_each_form(shared_cluster, part):
    assert any(check_seeds(shared_cluster, TEMPLATES[part::8], range(1, 8)))


def test_the_forms_reach_every_supported_function(graph, monkeypatch):
    called = set()
    monkeypatch.setattr(Symbolic, "_call", lambda _, function, *__: called.add(function) or 1 / 0)
    for template in TEMPLATES:
        call = draw(template, 0)
        with pytest.raises(ZeroDivisionError, match="division by zero"):
            call(*[zrt.placeholder(array.dtype) for array in call.arrays.values()])
    assert set(array_methods.supported_functions()) - called == {array_methods.assignment}


A = np.array
MATRIX = np.arange(6.0).reshape(2, 3)


def add_in_place(x, y):
    x += y
    return x


@pytest.mark.parametrize("knowledge", ["shape", "rank"])
@pytest.mark.parametrize(
    ("function", "arrays", "message"),
    [
        (lambda x: x[x > 5].max(), [A([1, 2])], "An empty axis has no max"),
        (np.nanmin, [A([])], "An empty axis has no min"),
        (lambda x, y: x[y], [MATRIX, MATRIX.T > 2], "boolean index does not match"),
        (lambda x, y: x[y], [np.ones((2, 0)), A([2])], "out of bounds"),
        (np.tensordot, [MATRIX, MATRIX.T], "summed axes do not match"),
        (lambda x, y: np.average(x, weights=y), [A([1, 2]), A([1])], "shape does not match"),
        (lambda x, y: np.average(x, weights=y), [A([1, 2]), A([1, -1])], "sum to zero"),
        (np.repeat, [A([1, 2]), A([-1, 2])], "cannot be negative"),
        (np.linalg.cholesky, [np.ones((2, 2))], "not positive definite"),
        (np.fft.fft, [A([])], "at least one data point"),
        (lambda x: x.reshape(x.shape[0], -1), [np.ones((0, 2))], "beside a size of 0"),
        (add_in_place, [A([1, 2]), A(0.5)], "cannot be stored in an array of int64"),
        (add_in_place, [A([1]), A([1, 2])], "does not fit the left operand"),
    ],
)
def test_the_error_names_the_cause(session, function, arrays, message, knowledge):
    feeds = {zrt.placeholder(a.dtype, KNOWLEDGE[knowledge](a)): a for a in arrays}
    with pytest.raises(zrt.errors.InvalidArgumentError, match=message):
        session.run(function(*feeds), feeds)


def test_results_that_numpy_gives_for_odd_inputs(session):
    x = zrt.placeholder(np.float64, (None, None))
    assert np.isnan(session.run(np.median(x), {x: np.ones((0, 2))}))
    assert session.run(x.max(initial=-1), {x: np.ones((0, 2))}) == -1
    assert np.isnan(session.run(np.linalg.inv(x), {x: [[np.nan]]}))
    assert np.isnan(session.run(np.linalg.solve(x, [1]), {x: [[np.nan]]}))


def test_known_shapes_need_no_check_in_the_run(graph):
    x = zrt.placeholder(np.float64, (None, 3))
    x.max(-1) + x.reshape(-1, 3)[:, 0] + np.tensordot(x, np.ones(3), 1)
    assert "Assert" not in {node.op for node in graph.as_graph_def().node}
