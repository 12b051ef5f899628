import os
import shutil

import numpy as np
import pytest

import zrt
from tests.formats import samples
from tests.models.counter import DATA
from zrt import errors
from zrt.formats.model import open_model
from zrt.models.loading import initialize


@pytest.fixture
def target(cluster):
    return cluster.target


def with_init_op(folder, nodes):
    graph = samples.meta_graph(nodes, samples.collection("saved_model_main_op", "init"))
    return samples.write_saved_model(folder, graph)


def test_a_private_cluster_ignores_the_trainers_devices(tmp_path):
    graph = samples.meta_graph()
    graph.graph_def.node[1].device = "/job:ps/task:7/device:GPU:3"
    with zrt.load_saved_model(samples.write_saved_model(tmp_path, graph)) as model:
        outputs = model.signatures["serving_default"](x=np.float32([1, 2]))
    assert outputs["y"].tolist() == [3, 6]


def test_models_on_one_cluster_keep_their_own_variables(tmp_path, target):
    samples.write_saved_model(tmp_path)
    with zrt.load_saved_model(tmp_path, target) as a, zrt.load_saved_model(tmp_path, target) as b:
        assert a.signatures["grow"](by=1) == {"w": 4}
        assert b.signatures["grow"](by=10) == {"w": 13}


def test_wrong_calls_say_what_is_right(tmp_path, target):
    with zrt.load_saved_model(samples.write_saved_model(tmp_path), target) as model:
        assert "grew" not in model.signatures
        with pytest.raises(errors.NotFoundError, match="Did you mean 'grow'"):
            model.signatures["grew"]
        grow = model.signatures["grow"]
        with pytest.raises(errors.InvalidArgumentError, match=r"needs input 'by' \(float32"):
            grow()
        with pytest.raises(errors.InvalidArgumentError, match="no input 'self'"):
            grow(by=1, self=2)
        with pytest.raises(errors.InvalidArgumentError, match="by name"):
            grow(1)


def test_the_init_op_runs_after_the_restore_with_assets_fed(tmp_path, target):
    nodes = samples.string("asset", "/where/it/was/when/exported")
    nodes += samples.restore_node("extra", "asset")
    nodes += samples.node("init", "AssignAddVariableOp", "w", "extra", dtype=samples.FLOAT)
    fields = "asset_file_def { tensor_info { name: 'asset:0' } filename: 'more' }"
    graph = samples.meta_graph(nodes, fields + samples.collection("legacy_init_op", "init"))
    samples.save(tmp_path / "assets" / "more", w=np.float32(100))
    with zrt.load_saved_model(samples.write_saved_model(tmp_path, graph), target) as model:
        assert model.signatures["grow"](by=0) == {"w": 103}


def test_files_may_be_links_into_a_download_cache(tmp_path, target):
    samples.write_saved_model(tmp_path / "blobs")
    (tmp_path / "model").mkdir()
    for name in ["saved_model.pb", "variables"]:
        (tmp_path / "model" / name).symlink_to(tmp_path / "blobs" / name)
    with zrt.load_saved_model(tmp_path / "model", target) as model:
        assert model.signatures["grow"](by=0) == {"w": 3}


@pytest.mark.parametrize(
    "name",
    [
        "assets",
        "assets/words.txt",
        "variables",
        "variables/variables.index",
        "variables/variables.data-00000-of-00001",
    ],
)
def test_a_link_may_not_lead_anywhere_else(tmp_path, target, name):
    folder = shutil.copytree(DATA / "counter", tmp_path / "model")
    (folder / name).rename(tmp_path / "outside")
    (folder / name).symlink_to(tmp_path / "outside")
    with pytest.raises(errors.PermissionDeniedError, match=r"through a link to '.*/outside"):
        zrt.load_saved_model(folder, target)


@pytest.mark.parametrize(
    ("reader", "path"),
    [
        (samples.node("init", "ReadFile", "path"), "link/w.index"),
        (samples.node("init", "MatchingFiles", "path"), "l*/nothing"),
        (samples.restore_node("init", "path"), "w"),
    ],
    ids=["a file", "a pattern", "a checkpoint"],
)
def test_a_computed_path_follows_no_link_out(tmp_path, target, reader, path):
    samples.save(tmp_path / "outside" / "w", w=np.float32(1))
    folder = with_init_op(tmp_path / "model", samples.string("path", path) + reader)
    (folder / "link").symlink_to(tmp_path / "outside")
    for file in (tmp_path / "outside").iterdir():
        (folder / file.name).symlink_to(file)
    with pytest.raises(errors.PermissionDeniedError, match="through a link"):
        zrt.load_saved_model(folder, target)


RESTORING_FUNCTION = """library { function {
    signature {
        name: 'f' is_stateful: true
        input_arg { name: 'path' type: DT_STRING } input_arg { name: 'key' type: DT_STRING }
        output_arg { name: 'out' type: DT_FLOAT } }
    node_def {
        name: 'r' op: 'Restore' input: ['path', 'key']
        attr { key: 'dt' value { type: DT_FLOAT } } }
    ret { key: 'out' value: 'r:tensor:0' } } }"""


@pytest.mark.parametrize(
    "reader",
    [samples.restore_node("init", "path"), samples.node("init", "f", "path", "key")],
    ids=["in the graph", "in a function"],
)
def test_a_graph_reads_only_inside_its_folder(tmp_path, target, reader):
    def load(path):
        nodes = samples.string("path", path) + reader + RESTORING_FUNCTION
        zrt.load_saved_model(with_init_op(tmp_path / "model", nodes), target).close()

    samples.save(tmp_path / "outside", w=np.float32(1))
    load("variables/variables")
    for path in [tmp_path / "outside", "../outside"]:
        with pytest.raises(errors.PermissionDeniedError, match="outside"):
            load(path)


def test_a_graph_writes_nothing(tmp_path, target):
    nodes = samples.string("path", tmp_path / "written")
    types = "{ list { type: DT_STRING } }"
    nodes += samples.node("init", "SaveV2", "path", "key", "whole", "key", dtypes=types)
    with pytest.raises(errors.PermissionDeniedError, match="SaveV2"):
        zrt.load_saved_model(with_init_op(tmp_path, nodes), target)
    assert sorted(os.listdir(tmp_path)) == ["saved_model.pb", "variables"]


def test_a_dataset_is_cached_in_memory_whatever_file_it_names(tmp_path, target):
    types = {
        "output_types": "{ list { type: DT_STRING } }",
        "output_shapes": "{ list { shape {} } }",
    }
    nodes = samples.string("path", tmp_path / "no such folder" / "cache")
    nodes += samples.node(
        "one",
        "TensorDataset",
        "key",
        Toutput_types=types["output_types"],
        output_shapes=types["output_shapes"],
    )
    nodes += samples.node("cached", "CacheDataset", "one", "path", **types)
    nodes += samples.node("item", "DatasetToSingleElement", "cached", **types)
    graph = samples.meta_graph(nodes, samples.signature("first", {}, {"item": "item:0"}))
    with zrt.load_saved_model(samples.write_saved_model(tmp_path, graph), target) as model:
        assert model.signatures["first"]() == {"item": b"w"}


def test_damaged_and_missing_variables(tmp_path, target):
    shard = samples.write_saved_model(tmp_path) / "variables" / "variables.data-00000-of-00001"
    shard.write_bytes(b"oops")
    with pytest.raises(errors.DataLossError, match=shard.name):
        zrt.load_saved_model(tmp_path, target)
    shard.unlink()
    with pytest.raises(errors.NotFoundError, match=shard.name):
        zrt.load_saved_model(tmp_path, target)


@pytest.mark.parametrize("has_saver", [True, False])
def test_a_meta_file_is_restored_from_the_checkpoint_beside_it(tmp_path, target, has_saver):
    graph = samples.meta_graph()
    if not has_saver:
        graph.ClearField("saver_def")
    (tmp_path / "model.ckpt-9.meta").write_bytes(graph.SerializeToString())
    samples.save(tmp_path / "model.ckpt-9", w=np.float32(5))
    with zrt.Session(target, config=zrt.ConfigProto(isolate_session_state=True)) as session:
        initialize(session, open_model(tmp_path / "model.ckpt-9.meta"))
        assert session.run("y:0", {"x:0": 2}) == 10
