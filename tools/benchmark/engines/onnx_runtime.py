"""ONNX Runtime, called directly and with its default options.

A frozen graph is converted op for op, for one input shape, and ONNX Runtime optimizes it. This
shares nothing with zrt's own translation but the file format.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tools.benchmark.engines import Engine, Step
from tools.benchmark.stages import Array
from zrt.analysis.graphdef.importing import import_graph
from zrt.framework.graph import Node, topological_order
from zrt.kernels.invoke import invoke
from zrt.proto.graph_pb2 import GraphDef
from zrt.proto.onnx_pb2 import ModelProto

_FLOAT, _INT64 = 1, 7
_SAME_OPERANDS = {
    "AddV2": "Add",
    "BatchMatMulV2": "MatMul",
    "BiasAdd": "Add",
    "Maximum": "Max",
    "StopGradient": "Identity",
    **{op: op for op in ("Identity", "MatMul", "Mul", "Neg", "Relu", "Softmax", "Sub")},
}


class OnnxRuntime(Engine):
    def model(self, graph_file: Path) -> Step:
        sessions = []

        def step(x: Array) -> Any:
            if not sessions:  # in the warm-up
                model = _Converter(graph_file, x).model.SerializeToString()
                sessions.append(onnxruntime.InferenceSession(model, None, ["CPUExecutionProvider"]))
            return sessions[0].run(None, {"x": x})[0]

        return step


class _Converter:
    """It runs the graph once on numpy, to learn every shape and every constant."""

    def __init__(self, graph_file: Path, x: Array) -> None:
        self.model = ModelProto(ir_version=9, opset_import=[{"version": 20}])
        self._graph = graph = self.model.graph
        self._values: dict[str, Any] = {"x": x}
        self._names = {"x": "x"}  # of what depends on the data
        nodes = import_graph(GraphDef.FromString(graph_file.read_bytes())).main.nodes
        for node in topological_order(nodes, ["y"]):
            if node.types and node.name != "x":
                inputs = [source.node for source in node.inputs]
                (self._values[node.name],) = invoke(node, [self._values[n] for n in inputs])
                if node.op != "Shape" and any(name in self._names for name in inputs):
                    self._names[node.name] = self._convert(node, *inputs)
        for described, name in ((graph.input, "x"), (graph.output, "y")):
            shape = {"dim": [{"dim_value": size} for size in self._values[name].shape]}
            kind = {"tensor_type": {"elem_type": _FLOAT, "shape": shape}}
            described.add(name=self._names[name], type=kind)

    def _convert(self, node: Node, first: str, second: str = "") -> str:
        add, op, attrs = self._add, node.op, node.attrs
        value, shape = self._values.get(second), self._values[node.name].shape
        x = self._name(first)
        if op in _SAME_OPERANDS:
            return add(_SAME_OPERANDS[op], x, *([self._name(second)] if second else []))
        match op:
            case "Conv2D" | "DepthwiseConv2dNative":
                groups = 1 if op == "Conv2D" else value.shape[2]
                filters = value.reshape(*value.shape[:2], -1, shape[-1]).transpose(3, 2, 0, 1)
                return self._windowed("Conv", attrs, x, self._constant(filters), group=groups)
            case "MaxPool":
                return self._windowed("MaxPool", attrs, x, kernel_shape=attrs["ksize"][1:3])
            case "Einsum":
                return add("Einsum", x, self._name(second), equation=attrs["equation"].lower())
            case "Erfc":
                return add("Sub", self._constant(1.0), add("Erf", x))
            case "Mean":
                return add(
                    "ReduceMean", x, self._constant(value.ravel()), keepdims=attrs["keep_dims"]
                )
            case "Pad":
                return add("Pad", x, self._constant(value.T.ravel()))
            case "Relu6":
                return add("Clip", x, self._constant(0.0), self._constant(6.0))
            case "Reshape":
                return add("Reshape", x, self._constant(shape))
            case "Rsqrt":
                return add("Reciprocal", add("Sqrt", x))
            case "Square":
                return add("Mul", x, x)
            case "Transpose":
                return add("Transpose", x, perm=tuple(value.tolist()))
        raise NotImplementedError(f"{op} is not converted.")

    def _windowed(self, op: str, attrs: Any, x: str, *operands: str, **more: Any) -> str:
        more |= {"auto_pad": "SAME_UPPER"} if attrs["padding"] == "SAME" else {}
        images = self._add("Transpose", x, perm=(0, 3, 1, 2))
        made = self._add(op, images, *operands, strides=attrs["strides"][1:3], **more)
        return self._add("Transpose", made, perm=(0, 2, 3, 1))

    def _name(self, node: str) -> str:
        return self._names.get(node) or self._constant(self._values[node])

    def _constant(self, value: Any) -> str:
        name, is_float = f"c{len(self._graph.initializer)}", np.asarray(value).dtype.kind == "f"
        array = np.asarray(value, np.float32 if is_float else np.int64)
        kind = _FLOAT if is_float else _INT64
        self._graph.initializer.add(
            name=name, dims=array.shape, data_type=kind, raw_data=array.tobytes()
        )
        return name

    def _add(self, op: str, *inputs: str, **attrs: Any) -> str:
        name = f"n{len(self._graph.node)}"
        node = self._graph.node.add(op_type=op, input=inputs, output=[name])
        for key, value in attrs.items():
            if isinstance(value, str):
                node.attribute.add(name=key, type="STRING", s=value.encode())
            elif isinstance(value, tuple):
                node.attribute.add(name=key, type="INTS", ints=value)
            else:
                node.attribute.add(name=key, type="INT", i=int(value))
        return name
