"""Any tensor arrives as it was sent, by every route."""

import math
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.transport.peer import Note, Side
from zrt.framework import dtypes
from zrt.transport import wire
from zrt.transport.shm import memory

NUMERIC = [dtype for dtype in dtypes.BY_NAME.values() if not dtype.hasobject]
LAYOUTS = {
    "plain": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: np.flip(x),
    "strided": lambda x: x[..., ::2] if x.ndim else x,
    "tail": lambda x: x[1:] if x.ndim else x,
    "broadcast": lambda x: np.broadcast_to(x, (2, *x.shape)),
    "scalar": lambda x: x.flat[0] if x.size else x,
}
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)


@pytest.fixture(scope="module")
def side():
    with tempfile.TemporaryDirectory(prefix="endpoint") as folder:
        side = Side(folder, "codec")
        yield side
        side.endpoint.close()


@st.composite
def numeric_tensors(draw):
    dtype = draw(st.sampled_from(NUMERIC))
    shape = draw(SHAPES)
    if draw(st.booleans()):
        rows = memory.SHARED_FROM_BYTES // dtype.itemsize + draw(st.integers(-1, 1))
        shape = (rows, *shape[:2])
    size = math.prod(shape) * dtype.itemsize
    room = memory.shared_empty(size, np.uint8) if draw(st.booleans()) else np.empty(size, np.uint8)
    room[:] = np.random.default_rng(size).integers(2 if dtype.kind == "b" else 100, size=size)
    return LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](room.view(dtype).reshape(shape))


@st.composite
def string_tensors(draw):
    items = st.binary() | st.binary().map(lambda text: np.bytes_(text + b"."))
    return draw(arrays.arrays(object, SHAPES, elements=items)).T


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(numeric_tensors() | string_tensors(), max_size=3), st.booleans(), st.booleans())
def test_tensors_arrive_unchanged(side, tensors, private, settle):
    side.send(side.address, *tensors, settle=settle)
    for sent, got in zip(tensors, side.open(private), strict=True):
        assert (got.dtype, got.shape) == (sent.dtype, sent.shape)
        if sent.dtype == object:
            assert got.tolist() == sent.tolist()
        else:
            assert got.tobytes() == sent.tobytes()
        if private:
            assert type(got) is np.ndarray
            assert got.flags.writeable and got.flags.c_contiguous and got.flags.aligned
        elif sent.ndim == 0 and sent.dtype != object:
            assert isinstance(got, np.generic)
        else:
            assert not got.flags.writeable and got.flags.aligned


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.integers(0, 100), st.integers(0, 3), st.binary(max_size=9))
def test_a_damaged_frame_is_read_or_called_malformed(position, cut, patch):
    tensors = [np.float32(1), np.arange(4, dtype=np.int8).reshape(2, 2), np.array([b"a"], object)]
    frame = wire.encode(Note(1), [wire.inline(tensor) for tensor in tensors], None)
    position %= len(frame)
    damaged = frame[:position] + patch + frame[position + cut :]
    try:
        message, decoded, _ = wire.Decoder(Note).decode(damaged)
    except wire.MalformedFrameError:
        assert damaged != frame
    else:
        assert isinstance(message, Note)
        assert all(isinstance(tensor, np.ndarray | np.generic) for tensor in decoded)
