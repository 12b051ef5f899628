"""Values that mean more than their numbers are refused on every route into a tensor."""

import numpy as np
import pytest
import scipy.sparse

import zrt
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.plain_arrays import check_plain_array

MASKED = np.ma.array([1.0, -999.0], mask=[0, 1])
LARGE = 2**53 + 1


class WithUnits(np.ndarray):
    def __array_ufunc__(self, *args, **options):
        return NotImplemented


def refused(message):
    return pytest.raises(InvalidArgumentError, match=rf"{message}.*zrt\.Object")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (MASKED, "lose its mask"),
        ([[MASKED], [np.ones(2)]], "lose its mask"),
        ((1.0, np.ma.masked), "lose its mask"),
        (np.array([None, MASKED], object), "lose its mask"),
        (np.ones(2).view(WithUnits), "rules of arithmetic"),
        (np.array(["2020-01-01"], "M8[D]"), "dtype datetime64"),
        ([np.timedelta64(1, "s")], "dtype timedelta64"),
        (np.zeros(2, "i4,f4"), "cannot have dtype"),
        (scipy.sparse.eye_array(2), "sparse"),
    ],
)
def test_refused_values(value, message):
    with refused(message):
        check_plain_array(value)


@pytest.mark.parametrize("value", [np.ma.array([1.0, 2.0], mask=[0, 0]), memoryview(b"\1\2")])
def test_values_that_lose_nothing_are_taken(cluster, value):
    with zrt.Graph().as_default() as graph, zrt.Session(cluster.target, graph) as session:
        x = zrt.placeholder(np.float64)
        assert session.run(x + zrt.constant(value, np.float64), {x: value}).tolist() == [2, 4]


def test_tables(cluster):
    pd = pytest.importorskip("pandas")
    with zrt.Graph().as_default() as graph, zrt.Session(cluster.target, graph) as session:
        x, whole = zrt.placeholder(np.float64), zrt.placeholder(np.int64)
        small = pd.DataFrame({"id": [3], "score": [0.5]})
        assert session.run([small + x, x * small], {x: small})[0].tolist() == [[6, 1]]
        exact = pd.DataFrame({"id": [LARGE], "count": np.int8([1])})
        assert session.run(whole, {whole: exact}).tolist() == [[LARGE, 1]]
        for other in (0.5, np.uint64(1)):
            with refused("large integers"):
                session.run(x, {x: pd.DataFrame({"id": [-LARGE], "other": [other]})})
        nullable = pd.Series([LARGE, None], dtype="Int64")
        for value in (nullable, nullable.array, nullable.to_frame()):
            with refused("missing values"):
                session.run(x, {x: value})


def test_arrow_tables():
    pa = pytest.importorskip("pyarrow")
    with refused("missing values"):
        check_plain_array(pa.array([1, None]))
    with refused("large integers"):
        check_plain_array(pa.table({"id": [LARGE], "score": [0.5]}))


ROUTES = {
    "feed": lambda x, session: session.run(x, {x: MASKED}),
    "callable": lambda x, session: session.make_callable(x, [x])([MASKED]),
    "constant": lambda *_: zrt.constant(MASKED),
    "typed constant": lambda *_: zrt.constant(MASKED, np.float32),
    "right operand": lambda x, _: x + MASKED,
    "function": lambda x, _: np.concatenate([x, MASKED]),
    "keyword": lambda x, _: np.average(x, weights=MASKED),
    "index": lambda x, _: x[MASKED > 0],
    "raw op": lambda x, _: zrt.raw_ops.AddV2(x=x, y=MASKED),
    "variable": lambda *_: zrt.Variable(MASKED),
    "assignment": lambda *_: zrt.Variable(np.ones(2)).assign(MASKED),
    "queue": lambda *_: zrt.FIFOQueue(1, np.float64).enqueue(MASKED),
    "branch": lambda x, _: zrt.cond(True, lambda: x, lambda: MASKED),
    "loop": lambda *_: zrt.while_loop(lambda v: False, lambda v: v, [MASKED]),
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_into_a_graph_checks(shared_cluster, route):
    with (
        zrt.Graph().as_default() as graph,
        zrt.Session(shared_cluster.target, graph) as session,
        refused("lose its mask"),
    ):
        ROUTES[route](zrt.placeholder(np.float64), session)


def test_a_masked_array_on_the_left_is_refused():
    with zrt.Graph().as_default(), pytest.raises(TypeError, match=r"masked .*zrt\.Object"):
        MASKED * zrt.placeholder(np.float64)


def test_eager_ops_check(shared_cluster):
    with zrt.eager.Context(shared_cluster.target) as context:
        with refused("lose its mask"):
            context.constant(MASKED)
        with refused("lose its mask"):
            context.execute("Neg", [MASKED])
