"""Whatever is done to a valid file, reading it gives a result or a typed error, and soon."""

import contextlib
import io
import tracemalloc

import numpy as np
import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats import samples
from zrt.analysis.facts.savers import find_layouts
from zrt.analysis.graphdef.importing import import_graph
from zrt.formats.checkpoints import table
from zrt.formats.checkpoints.reader import open_checkpoint
from zrt.formats.checkpoints.slices import Slice
from zrt.formats.checkpoints.writer import Saved, write_checkpoint
from zrt.formats.confinement import Bounds, confine
from zrt.formats.model import open_model
from zrt.framework.errors import OpError
from zrt.proto.bundle_pb2 import BundleEntryProto
from zrt.proto.meta_graph_pb2 import SavedModel

pytestmark = pytest.mark.timeout(60)
seeded = settings(derandomize=True, deadline=None, max_examples=150)

MAX_BYTES = 32 << 20
EXTREMES = [0, 1, -1, 7, 2**31 - 1, 2**40, 2**63 - 1, -(2**63)]
FRAGMENTS = [b"\0", b"\xff" * 9 + b"\x01", b"{", b"}", b'"', b"\\", b"[", b"-1", b"9" * 30]
splices = st.lists(
    st.tuples(
        st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3) | st.sampled_from(FRAGMENTS)
    ),
    min_size=1,
    max_size=3,
)

META = samples.meta_graph(
    samples.node(
        "c",
        "Const",
        dtype=samples.FLOAT,
        value="{ tensor { dtype: DT_FLOAT tensor_shape { dim { size: 3 } } float_val: [1, 2] } }",
    )
)
MESSAGES = [META.graph_def, META, SavedModel(meta_graphs=[META])]
GRAPH_FILES = [message.SerializeToString() for message in MESSAGES] + [
    text_format.MessageToString(message, as_one_line=True).encode() for message in MESSAGES
]


def spliced(data, edits):
    for place, removed, inserted in edits:
        at = int(place * len(data))
        data = data[:at] + inserted + data[at + removed :]
    return data


@contextlib.contextmanager
def result_or_typed_error():
    tracemalloc.start()
    try:
        with contextlib.suppress(OpError):
            yield
        assert tracemalloc.get_traced_memory()[1] < MAX_BYTES
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mutations")


@pytest.fixture(scope="module")
def index(folder):
    tensors = [Saved("s", np.array([b"a", b"bc"], object)), Saved("w", np.eye(3))]
    tensors += [Saved("p", np.ones(2), Slice.parse(f"4 {start},2")) for start in (0, 2)]
    write_checkpoint(folder / "model", tensors)
    return (folder / "model.index").read_bytes()


def read_with_index(folder, index):
    (folder / "model.index").write_bytes(index)
    with result_or_typed_error(), open_checkpoint(folder / "model") as checkpoint:
        for name in checkpoint.names():
            with contextlib.suppress(OpError):
                checkpoint.read(name)


@pytest.mark.slow
@seeded
@given(st.integers(0, len(GRAPH_FILES) - 1), splices)
def test_graph_files(folder, which, edits):
    (folder / "graph").write_bytes(spliced(GRAPH_FILES[which], edits))
    with result_or_typed_error():
        graph_def = open_model(folder / "graph").graph_def
        confine(graph_def, Bounds(folder, folder))
        find_layouts(import_graph(graph_def))


@pytest.mark.slow
@seeded
@given(splices, st.booleans())
def test_index_bytes(folder, index, edits, checksums_pass):
    class AnyChecksum:
        def __ne__(self, stored):
            return False

    with pytest.MonkeyPatch.context() as patch:
        if checksums_pass:
            patch.setattr(table, "_block_crc", lambda *block: AnyChecksum())
        same_length = [(place, len(inserted), inserted) for place, _, inserted in edits]
        read_with_index(folder, spliced(index, same_length))


@pytest.mark.slow
@seeded
@given(st.data())
def test_index_entries(folder, index, data):
    items = dict(table.Table(io.BytesIO(index)).items())
    key = data.draw(st.sampled_from(sorted(items)[1:]))
    entry = BundleEntryProto.FromString(items[key])
    fields = [(entry, name) for name in ("dtype", "shard_id", "offset", "size")]
    fields += [(dim, "size") for dim in entry.shape.dim]
    fields += [(part.extent[0], name) for part in entry.slices for name in ("start", "length")]
    for message, name in data.draw(st.lists(st.sampled_from(fields), min_size=1, max_size=2)):
        with contextlib.suppress(ValueError):  # too wide for the field
            setattr(message, name, data.draw(st.sampled_from(EXTREMES) | st.integers(0, 25)))
    read_with_index(folder, table.encode({**items, key: entry.SerializeToString()}))
