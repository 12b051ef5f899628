"""Loops over scalars are written with operators, and give what numpy's scalars give."""

import numpy as np
import pytest

import zrt
from tests.analysis.sketch import Sketch, lowered
from zrt.worker.compile.program import Program

LOOPS = {
    "counted": (lambda i, n, x: i < n, lambda i, n, x: (i + 1, n, x * 3 + 1)),
    "uses its counter": (lambda i, n, x: n > i, lambda i, n, x: (i + 1, n, x * i + i // 3 - i % 5)),
    "constant limit": (lambda i, n, x: i < 90, lambda i, n, x: (1 + i, n, x - n)),
    "moving limit": (lambda i, n, x: i < n, lambda i, n, x: (i + 1, n - 1, x + x)),
    "steps of two": (lambda i, n, x: i < n, lambda i, n, x: (i + 2, n, -x)),
    "ends by wrapping": (lambda i, n, x: i >= 0, lambda i, n, x: (i + 1, n, x + 7)),
    "copies its counter": (lambda i, n, x: i < n, lambda i, n, x: (i + 1, n, i + 1)),
}


def in_python(cond, body, *values):
    with np.errstate(all="ignore"):
        while cond(*values):
            values = body(*values)
    return values


@pytest.mark.parametrize("name", LOOPS)
def test_results_wrap_and_keep_their_dtype(cluster, name):
    with zrt.Graph().as_default() as graph:
        feeds = [zrt.placeholder(np.int8, ()) for _ in range(3)]
        results = list(zrt.while_loop(*LOOPS[name], feeds))
    with zrt.Session(cluster.target, graph) as session:
        for case in [(0, 100, -5), (120, 125, 2), (5, 5, 1), (95, -3, 1), (-128, 126, 3)]:
            values = list(map(np.int8, case))
            got = session.run(results, dict(zip(feeds, values, strict=True)))
            assert [(x.dtype, x) for x in got] == [
                (x.dtype, x) for x in in_python(*LOOPS[name], *values)
            ]


def test_one_plan_serves_scalars_and_arrays(cluster):
    def body(i, x):
        return i + 1, zrt.cond(i % 2 == 0, lambda: x * 1.1, lambda: np.sqrt(x) + 1)

    with zrt.Graph().as_default() as graph:
        x = zrt.placeholder(np.float32)
        _, y = zrt.while_loop(lambda i, x: i < 9, body, (np.int32(0), x))
    with zrt.Session(cluster.target, graph) as session:
        for value in (np.float32(2), np.arange(3, dtype=np.float32)):
            expected = value
            for i in range(9):
                expected = np.sqrt(expected) + 1 if i % 2 else expected * 1.1
            np.testing.assert_array_equal(session.run(y, {x: value}), expected, strict=True)


def test_an_error_names_the_op_inside_a_fused_chain(cluster):
    with zrt.Graph().as_default() as graph:
        n = zrt.placeholder(np.int32, ())
        _, y = zrt.while_loop(
            lambda i, y: i < n,
            lambda i, y: (i + 1, zrt.raw_ops.FloorDiv(x=y, y=i - 3) + 1),
            (np.int32(0), n),
        )
    with (
        zrt.Session(cluster.target, graph) as session,
        pytest.raises(zrt.errors.InvalidArgumentError, match=r"FloorDiv.*division by zero"),
    ):
        session.run(y, {n: 9})


def test_a_counted_loop_ends_at_its_deadline(cluster):
    with zrt.Graph().as_default() as graph:
        n = zrt.placeholder(np.int64, ())
        _, y = zrt.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y + 2), (np.int64(0), n))
        marker = zrt.Variable(np.int32(7))
    with zrt.Session(cluster.target, graph) as session:
        session.run(marker.initializer)
        loop = session.make_callable(y, [n])
        with pytest.raises(zrt.errors.DeadlineExceededError, match="while"):
            loop(2**62, timeout=0.05)
        assert (loop(3), session.run(marker)) == (9, 7)


def test_a_counted_loop_calls_no_kernel():
    s = Sketch()
    limit, x = s.arg(), s.arg()
    cond, body = Sketch(s.functions), Sketch(s.functions)
    i, n, _ = (cond.arg() for _ in range(3))
    test = cond.define("cond", [cond.Less(i, n)])
    i, n, y = (body.arg() for _ in range(3))
    update = body.define("body", [body.AddV2(i, body.const(1)), n, body.Mul(y, y)])
    loop = s.While(s.const(0), limit, x, cond=test, body=update)
    listing = Program(lowered(s.graph([loop._replace(port=2)]))).module.listing()
    scalar_part = listing.partition("for _ in range(a0, a1):")[2].partition("return")[0]
    assert "= a2 * a2" in scalar_part and "+" not in scalar_part
