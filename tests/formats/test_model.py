from pathlib import Path
from types import SimpleNamespace

import pytest
from google.protobuf import text_format

from tests.formats import samples
from zrt.formats import confinement
from zrt.formats.model import SavedModelFile, open_model
from zrt.framework import errors
from zrt.kernels import OPS


def asset(filename):
    return f"tensor_info {{ name: 'prefix:0' }} filename: '{filename}'"


def test_tags_choose_the_graph(tmp_path):
    train = samples.meta_graph(fields=samples.signature("fit", {}, {}), tags=["train", "gpu"])
    samples.write_saved_model(tmp_path, train, samples.meta_graph())
    assert list(open_model(tmp_path).signatures) == ["grow", "serving_default"]
    assert "fit" not in open_model(tmp_path / "saved_model.pb", "serve").signatures
    assert "fit" in open_model(tmp_path, ["gpu", "train"]).signatures
    with pytest.raises(errors.NotFoundError, match=r"tags=\['gpu', 'train'\] or \['serve'\]"):
        open_model(tmp_path, "train")


def test_a_text_model_with_an_expanded_asset(tmp_path):
    packed = f"""
        value {{ [type.googleapis.com/tensorflow.AssetFileDef] {{ {asset("words.txt")} }} }}"""
    (tmp_path / "saved_model.pbtxt").write_text(f"""meta_graphs {{
        {text_format.MessageToString(samples.meta_graph())}
        collection_def {{ key: 'saved_model_assets' value {{ any_list {{ {packed} }} }} }}
        collection_def {{ key: 'z' value {{ any_list {{
            value {{ [type.googleapis.com/c.D] {{ e: 1 }} }} }} }} }}
        object_graph_def {{ nodes {{ children {{ node_id: 1 }} }} }}
    }}""")
    assert open_model(tmp_path).assets == {"prefix:0": tmp_path / "assets" / "words.txt"}


@pytest.mark.parametrize("filename", ["../../secret", "/secret", ".."])
def test_an_asset_may_not_leave_the_folder(tmp_path, filename):
    graph = samples.meta_graph(fields=f"asset_file_def {{ {asset(filename)} }}")
    with pytest.raises(errors.PermissionDeniedError, match="only inside its folder"):
        open_model(samples.write_saved_model(tmp_path, graph))


@pytest.mark.parametrize(
    "fields",
    [
        samples.signature("__saved_model_init_op", {}, {"__saved_model_init_op": "grow"}),
        samples.collection("saved_model_main_op", "grow")
        + samples.collection("legacy_init_op", "y"),
        samples.collection("legacy_init_op", "grow"),
        samples.collection("table_initializer", "grow:0"),
    ],
)
def test_init_ops(tmp_path, fields):
    model = open_model(samples.write_saved_model(tmp_path, samples.meta_graph(fields=fields)))
    assert model.init_ops == ("grow",)
    assert list(model.signatures) == ["grow", "serving_default"]


@pytest.mark.parametrize(
    ("present", "chosen"),
    [(["m", "m-1"], "m"), (["m-1", "mm"], "m-1"), (["m-1", "m-2"], "m")],
)
def test_a_meta_file_finds_its_checkpoint(tmp_path, present, chosen):
    (tmp_path / "m.meta").write_bytes(samples.meta_graph().SerializeToString())
    for name in present:
        samples.save(tmp_path / name, w=1)
    assert open_model(tmp_path / "m.meta").checkpoint == tmp_path / chosen


def test_what_is_not_a_saved_model_is_named(tmp_path):
    samples.write_saved_model(tmp_path / "00000123")
    with pytest.raises(errors.NotFoundError, match=r"inside it.*00000123"):
        SavedModelFile(tmp_path)
    (tmp_path / "graph.pbtxt").write_text(samples.GRAPH)
    with pytest.raises(errors.InvalidArgumentError, match="load_graph"):
        SavedModelFile(tmp_path / "graph.pbtxt").open()


def test_sparse_composite_and_default_inputs(tmp_path):
    fields = """signature_def { key: 'mixed' value {
        inputs { key: 's' value { coo_sparse {
            indices_tensor_name: 'i:0' values_tensor_name: 'v:0'
            dense_shape_tensor_name: 'd:0' } } }
        inputs { key: 'r' value { composite_tensor {
            components { name: 'flat:0' } components { name: 'splits:0' } } } }
        inputs { key: 'k' value { name: 'k' dtype: DT_INT32 } }
        defaults { key: 'k' value { dtype: DT_INT32 int_val: 6 } } } }"""
    samples.write_saved_model(tmp_path, samples.meta_graph(fields=fields))
    mixed = open_model(tmp_path).signatures["mixed"]
    expected = {"i:0": 1, "v:0": 2, "d:0": 3, "flat:0": 4, "splits:0": 5, "k:0": 6}
    for sparse in [(1, 2, 3), SimpleNamespace(indices=1, values=2, dense_shape=3)]:
        assert mixed.feeds({"s": sparse, "r": (4, 5)}) == expected
    with pytest.raises(errors.InvalidArgumentError, match="indices, values"):
        mixed.feeds({"s": 1, "r": (4, 5)})


@pytest.mark.parametrize("path", ["/models/m", "/models/m2/a", "a/../../b", "/etc/passwd"])
def test_paths_outside_a_folder(path):
    with pytest.raises(errors.PermissionDeniedError, match="only inside its folder"):
        confinement.Bounds(Path("/models/m"), Path("/models")).check(Path(path))


def test_every_op_that_takes_a_file_name_is_confined():
    for op in OPS.values():
        names = [arg.name for arg in op.inputs]
        paths = [name for name in names if name in ("filename", "file_pattern", "prefix")]
        if paths and op.name not in confinement.WRITING_OPS | confinement.CACHING_OPS:
            assert paths == [names[confinement.PATH_INPUTS[op.name][0]]]
