import os
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

import zrt
from tests.formats import samples
from tests.formats.samples import FLOAT, node
from zrt import errors
from zrt.formats.checkpoints.reader import open_checkpoint

STRING = "{ type: DT_STRING }"
GRAPH = "".join(
    [
        node("a/ref", "VariableV2", dtype=FLOAT, shape="{ shape { dim { size: 2 } } }"),
        node("b", "VarHandleOp", dtype=STRING, shape="{ shape {} }", shared_name="{ s: 'text' }"),
        node("b/read", "ReadVariableOp", "b", dtype=STRING),
        node("old", "Variable", dtype=FLOAT, shape="{ shape {} }"),
    ]
)
VALUES = {"a/ref": np.float32([1, 2]), "b": np.array(b"hi", object), "old": np.float32([[3]])}
EXPECTED = {name: value.tolist() for name, value in VALUES.items()}


@pytest.fixture
def session(cluster):
    graph = text_format.Parse(GRAPH, zrt.GraphDef())
    for index, variable in enumerate(graph.node):
        variable.device = f"/task:{index % 2}"
    with zrt.Session(cluster.target, graph) as session:
        yield session


def state(session):
    values = session.run({"a/ref": "a/ref:0", "b": "b/read:0", "old": "old:0"})
    return {name: np.asarray(value).tolist() for name, value in values.items()}


def test_variables_of_every_kind_are_keyed_by_node_name(tmp_path, session):
    samples.save(tmp_path / "in", **VALUES, unrelated=1)
    session.restore(tmp_path / "in")
    assert state(session) == EXPECTED
    session.save(tmp_path / "new" / "out")
    assert samples.load(tmp_path / "new" / "out") == EXPECTED


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({}, errors.NotFoundError),
        ({"b": np.array([b"x"], object)}, errors.InvalidArgumentError),
        ({"b": np.int32(1)}, errors.InvalidArgumentError),
        ({"b": VALUES["b"]}, errors.DataLossError),
    ],
)
def test_a_failed_restore_changes_nothing(tmp_path, session, change, error):
    samples.save(tmp_path / "good", **VALUES)
    session.restore(tmp_path / "good")
    samples.save(tmp_path / "bad", **{"a/ref": np.float32([8, 9])}, old=np.float32(7), **change)
    shard = tmp_path / "bad.data-00000-of-00001"
    shard.write_bytes(shard.read_bytes().replace(b"hi", b"ho"))
    with pytest.raises(error, match="'b'"):
        session.restore(tmp_path / "bad")
    assert state(session) == EXPECTED


def test_uninitialised_variables_are_not_saved(tmp_path, session):
    with pytest.raises(errors.FailedPreconditionError, match="uninitialized"):
        session.save(tmp_path / "out")
    assert os.listdir(tmp_path) == []


# TensorFlow wrote these. `state` is w, average, the table's "a", and the four elements of p.
SAVERS = Path(__file__).parent.parent / "models" / "data" / "savers"
FILLED = [1, 2, 7, 1, 1, 3, 4]


def meta_session(cluster, name, graph=None):
    config = zrt.ConfigProto(isolate_session_state=True)
    return zrt.Session(cluster.target, graph or zrt.load_graph(SAVERS / f"{name}.meta"), config)


@pytest.mark.parametrize("name", ["full", "none"])
def test_tables_and_slices_are_saved_as_tensorflow_saves_them(tmp_path, cluster, name):
    with meta_session(cluster, name) as session:
        session.restore(SAVERS / "full")
        assert session.run("state:0").tolist() == FILLED
        session.save(tmp_path / "out")
    with open_checkpoint(tmp_path / "out") as ours, open_checkpoint(SAVERS / "full") as theirs:
        assert ours.checksums() == theirs.checksums()


def test_a_meta_files_own_saver_maps_the_names(tmp_path, cluster):
    with meta_session(cluster, "renaming") as session:
        session.run("fill")
        session.save(tmp_path / "out")
        session.restore(SAVERS / "full")
        assert session.run("state:0").tolist() == [2, *FILLED[1:]]
    assert samples.load(tmp_path / "out") == {"average": 1}


def test_a_bare_graph_def_follows_its_largest_saver(cluster):
    graph_def = zrt.load_graph(SAVERS / "renaming.meta").as_graph_def()
    with meta_session(cluster, "", graph_def) as session:
        session.restore(SAVERS / "full")
        assert session.run("state:0").tolist() == FILLED


def test_variables_added_to_a_loaded_graph_are_saved_too(tmp_path, cluster):
    with zrt.load_graph(SAVERS / "full.meta").as_default() as graph:
        head = zrt.Variable(9, name="head")
    with meta_session(cluster, "", graph) as session:
        session.restore(SAVERS / "full")
        session.run(head.initializer)
        session.save(tmp_path / "out")
        session.run(head.assign(0))
        session.restore(tmp_path)
        assert session.run(head) == 9


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"p": np.float32([0] * 5)}, errors.InvalidArgumentError, r"'p'.*shape \[4\]"),
        ({"average": np.float32([0])}, errors.InvalidArgumentError, r"'average'.*shape \[\]"),
        ({"table-values": np.int32([0])}, errors.InvalidArgumentError, "'table-values' as float32"),
        ({"table-keys": None}, errors.NotFoundError, "'table-keys'"),
    ],
)
def test_a_savers_failed_restore_changes_nothing(tmp_path, cluster, change, error, message):
    with open_checkpoint(SAVERS / "full") as good:
        values = {name: good.read(name) for name in good.names()} | {"w": np.float32(0)} | change
    samples.save(tmp_path / "bad", **{k: v for k, v in values.items() if v is not None})
    with meta_session(cluster, "full") as session:
        session.run("fill")
        with pytest.raises(error, match=message):
            session.restore(tmp_path / "bad")
        assert session.run("state:0").tolist() == FILLED


def test_a_checkpoint_of_release_749ebb6_opens(cluster):
    with zrt.Graph().as_default() as graph:
        variables = [
            zrt.Variable(np.float32([0, 0])),
            zrt.Variable(np.int64(0), name="count"),
            zrt.Variable(np.array([b"", b""], object)),
        ]
    folder = Path(__file__).parent / "data" / "release_749ebb6"
    for path in [folder / "model", folder]:
        with meta_session(cluster, "", graph) as session:
            session.restore(path)
            assert [v.tolist() for v in session.run(variables)] == [[1, 2], 7, [b"x", b"yz"]]


def test_that_releases_node_names_open_for_a_graph_with_a_saver(tmp_path, cluster):
    scalars = dict.fromkeys(["w", "average", "mean/total", "mean/count"], np.float32(5))
    parts = dict.fromkeys(["p/part_0", "p/part_1"], np.float32([8, 9]))
    samples.save(tmp_path / "old", **scalars, **parts)
    with meta_session(cluster, "full") as session:
        with pytest.warns(UserWarning, match="tables were left as they are"):
            session.restore(tmp_path / "old")
        assert session.run("state:0").tolist() == [5, 5, -1, 8, 9, 8, 9]


def test_a_folder_stands_for_its_newest_checkpoint(tmp_path, session):
    for name, first in [("b-9", 9), ("a-10", 10)]:
        samples.save(tmp_path / "in", **{**VALUES, "a/ref": np.float32([first, 0])})
        session.restore(tmp_path / "in")
        session.save(tmp_path / "run" / name)
    session.restore(tmp_path / "run" / "b-9")
    session.restore(tmp_path / "run")
    assert state(session)["a/ref"] == [10, 0]
