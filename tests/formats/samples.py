"""Small model files, built as TensorFlow lays them out."""

import numpy as np
from google.protobuf import text_format

from zrt.formats.checkpoints.reader import open_checkpoint
from zrt.formats.checkpoints.writer import Saved, write_checkpoint
from zrt.proto.meta_graph_pb2 import MetaGraphDef, SavedModel

FLOAT = "{ type: DT_FLOAT }"


def node(name, op, *inputs, **attrs):
    fields = [f"input: '{text}'" for text in inputs]
    fields += [f"attr {{ key: '{key}' value {value} }}" for key, value in attrs.items()]
    return f"node {{ name: '{name}' op: '{op}' {' '.join(fields)} }}\n"


def string(name, value):
    tensor = f"{{ tensor {{ dtype: DT_STRING string_val: '{value}' }} }}"
    return node(name, "Const", dtype="{ type: DT_STRING }", value=tensor)


def restore_node(name, prefix):
    return node(name, "RestoreV2", prefix, "key", "whole", dtypes=f"{{ list {FLOAT} }}")


# y = x * w, and `grow` adds x to w.
GRAPH = "".join(
    [
        node("x", "Placeholder", dtype=FLOAT, shape="{ shape { unknown_rank: true } }"),
        node("w", "VarHandleOp", dtype=FLOAT, shape="{ shape {} }", shared_name="{ s: 'w' }"),
        node("read", "ReadVariableOp", "w", dtype=FLOAT),
        node("y", "Mul", "x", "read", T=FLOAT),
        node("grow", "AssignAddVariableOp", "w", "x", dtype=FLOAT),
        node("grown", "ReadVariableOp", "w", "^grow", dtype=FLOAT),
        string("prefix", "model"),
        string("key", "w"),
        string("whole", ""),
        restore_node("stored", "prefix"),
        node("restore", "AssignVariableOp", "w", "stored", dtype=FLOAT),
    ]
)


def signature(name, inputs, outputs):
    ports = [
        f"{side} {{ key: '{key}' value {{ name: '{tensor}' dtype: DT_FLOAT }} }}"
        for side, tensors in [("inputs", inputs), ("outputs", outputs)]
        for key, tensor in tensors.items()
    ]
    return f"signature_def {{ key: '{name}' value {{ {' '.join(ports)} }} }}\n"


def collection(name, *nodes):
    return f"collection_def {{ key: '{name}' value {{ node_list {{ value: {list(nodes)} }} }} }}"


def meta_graph(nodes="", fields="", tags=("serve",)):
    text = f"""
        meta_info_def {{ tags: {list(tags)} }}
        graph_def {{ {GRAPH} {nodes} }}
        saver_def {{ filename_tensor_name: 'prefix:0' restore_op_name: 'restore' }}
        {signature("serving_default", {"x": "x:0"}, {"y": "y:0"})}
        {signature("grow", {"by": "x:0"}, {"w": "grown:0"})}
        {fields}"""
    return text_format.Parse(text, MetaGraphDef())


def write_saved_model(folder, *meta_graphs, w=3.0):
    save(folder / "variables" / "variables", w=np.float32(w))
    model = SavedModel(saved_model_schema_version=1, meta_graphs=meta_graphs or [meta_graph()])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return folder


def save(prefix, **arrays):
    write_checkpoint(prefix, [Saved(name, np.asarray(array)) for name, array in arrays.items()])


def load(prefix):
    with open_checkpoint(prefix) as checkpoint:
        return {name: checkpoint.read(name).tolist() for name in checkpoint.names()}
