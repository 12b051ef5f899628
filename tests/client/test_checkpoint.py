import os

import numpy as np
import pytest
from google.protobuf import text_format

import zrt
from tests.formats import samples
from tests.formats.samples import FLOAT, node
from zrt import errors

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
    with pytest.raises(errors.FailedPreconditionError):
        session.save(tmp_path / "out")
    assert os.listdir(tmp_path) == []
