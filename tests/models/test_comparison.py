"""A restore takes the variables of a later export of the same model, and of no other."""

import shutil

import pytest

import zrt
from tests.models.counter import DATA, FRESH, TRAINED, state
from zrt import errors
from zrt.proto.meta_graph_pb2 import SavedModel


def nodes(meta_graph):
    graph = meta_graph.graph_def
    return [*graph.node, *(node for each in graph.library.function for node in each.node_def)]


def other_constant(meta_graph):
    for node in nodes(meta_graph):
        if node.name == "mul/y":
            node.attr["value"].tensor.float_val[:] = [3]


def other_op(meta_graph):
    for node in nodes(meta_graph):
        node.op = "Sub" if node.op == "Mul" else node.op


def other_table(meta_graph):
    for node in nodes(meta_graph):
        if node.op == "InitializeTableFromTextFileV2":
            node.attr["offset"].i = 1


def fewer_signatures(meta_graph):
    del meta_graph.signature_def["spin"]


def other_names(meta_graph):
    for node in nodes(meta_graph):
        if "shared_name" in node.attr:
            node.attr["shared_name"].s += b"_7"
        for value in node.attr.values():
            if value.func.name:
                value.func.name += "7"
    for function in meta_graph.graph_def.library.function:
        function.signature.name += "7"


def export(folder, change=None):
    shutil.copytree(DATA / "counter", folder)
    for file in (DATA / "checkpoints").glob("root.*"):
        shutil.copy(file, folder / "variables" / f"variables{file.suffix}")
    if change:
        message = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        change(message.meta_graphs[0])
        (folder / "saved_model.pb").write_bytes(message.SerializeToString())
    return folder


def test_only_an_export_of_the_same_model_is_restored(cluster, tmp_path):
    causes = {
        other_constant: "constants of its signature 'train'",
        other_op: "ops or constants",
        other_table: "tables",
        fewer_signatures: "signatures are 'get', 'train', not",
    }
    with zrt.load_saved_model(DATA / "counter", cluster.target) as model:
        for change, cause in causes.items():
            with pytest.raises(errors.InvalidArgumentError, match=f"another model.*{cause}"):
                model.restore(export(tmp_path / change.__name__, change))
        folder = export(tmp_path / "words")
        (folder / "assets" / "words.txt").write_text("b\na\nc\n")
        (tmp_path / "link").symlink_to(folder / "variables")
        for path in (folder, folder / "variables", folder / "variables/variables", "link"):
            with pytest.raises(errors.InvalidArgumentError, match="assets differ"):
                model.restore(tmp_path / path)
        assert state(model) == FRESH
        model.restore(export(tmp_path / "renamed", other_names))
        assert state(model) == TRAINED
