"""What users may feed, and what they may do with results."""

import resource
import subprocess
import sys

import numpy as np
import pytest

import zrt
from tests.graph_defs import traced, transfers

SIZES = pytest.mark.parametrize("side", [6, 600], ids=["inline", "shared"])


@pytest.fixture
def session(cluster):
    with zrt.Graph().as_default() as graph, zrt.Session(cluster.target, graph) as session:
        yield session


def mapped(array, folder):
    np.save(folder / "array.npy", array)
    return np.load(folder / "array.npy", mmap_mode="r")


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


LAYOUTS = {
    "fortran": lambda a, _: np.asfortranarray(a),
    "strided": lambda a, _: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a, _: a[::-1, ::-1],
    "broadcast": lambda a, _: np.broadcast_to(a[0], a.shape),
    "read-only": lambda a, _: read_only(a),
    "mapped": mapped,
    "big-endian": lambda a, _: a.astype(">f4"),
    "unaligned": lambda a, _: np.frombuffer(b"x" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "wider": lambda a, _: a.astype(np.float64),
    "empty": lambda a, _: a[:0],
    "0-d": lambda a, _: a[1, 1, ...],
}


@SIZES
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_values_of_a_plain_array(session, tmp_path, side, layout):
    value = LAYOUTS[layout](np.arange(side * side, dtype=np.float32).reshape(side, side), tmp_path)
    x = zrt.placeholder(np.float32)
    with zrt.device("/task:0"):
        same = zrt.raw_ops.Identity(input=x)
    with zrt.device("/task:1"):
        flat = same.reshape(-1) + 1
    echoed, flattened = session.run([same, flat], {x: value})
    plain = np.array(value, np.float32, order="C")
    np.testing.assert_array_equal(echoed, plain, strict=True)
    np.testing.assert_array_equal(flattened, plain.ravel() + 1, strict=True)
    assert type(echoed) is np.ndarray
    assert echoed.flags.writeable


@SIZES
@pytest.mark.parametrize("make", [np.empty, zrt.shared_empty])
def test_writing_to_a_feed_or_a_result_changes_nothing_else(session, side, make):
    shape = (side, side)
    x = zrt.placeholder(np.float32, shape)
    fixed = zrt.constant(np.ones(shape, np.float32))
    variable = zrt.Variable(fixed)
    queue = zrt.FIFOQueue(2, [np.float32])
    feed = make(shape, np.float32)
    feed[...] = 1
    session.run(
        [variable.assign(x, read_value=False), queue.enqueue([x]), queue.enqueue([x])], {x: feed}
    )
    results = session.run([x, x, fixed, variable, queue.dequeue()], {x: feed})
    for position, array in enumerate([feed, *results]):
        assert (array == 1).all()
        array[...] = position + 2
    assert [array.max() for array in [feed, *results]] == [2, 3, 4, 5, 6, 7]
    assert all((array == 1).all() for array in session.run([fixed, variable, queue.dequeue()]))


@SIZES
def test_an_update_leaves_an_earlier_result_alone(session, side):
    variable = zrt.Variable(np.zeros((side, side)))
    step = variable.assign_add(np.ones((side, side)))
    session.run(variable.initializer)
    results = [session.run(step) for _ in range(4)]
    assert [(result.min(), result.max()) for result in results] == [(n, n) for n in (1, 2, 3, 4)]


def test_an_edited_result_is_fed_back_with_its_edits(session):
    x = zrt.placeholder(np.float32)
    result = session.run(x + 1, {x: np.zeros(1 << 20, np.float32)})
    result[7] = 100
    assert session.run(x.max(), {x: result}) == 100


def test_a_shared_buffer_is_fed_with_no_copy(session):
    x = zrt.placeholder(np.float32)
    buffer = zrt.shared_empty(1 << 20, np.float32)
    buffer[...] = 2
    most, stats = traced(session, x.max(), {x: buffer})
    assert (most, [t.copies for t in transfers(stats) if t.bytes == buffer.nbytes]) == (2, [0])


HOLD_MANY = """
import numpy as np, zrt
with zrt.Graph().as_default() as graph:
    x = zrt.placeholder(np.int32, ())
    full = zrt.raw_ops.Fill(dims=[1 << 16], value=x)
with zrt.Session(graph=graph) as session:
    held = [session.run(full, {x: n}) for n in range(2000)]
assert all(a[0] == a[-1] == n for n, a in enumerate(held))
held[0][:] = -1
assert held[1].min() == 1
"""


@pytest.mark.slow
def test_2000_large_results_outlive_their_cluster_under_256_descriptors():
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    subprocess.run([sys.executable, "-c", HOLD_MANY], preexec_fn=limit, check=True)
