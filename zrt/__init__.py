"""zrt runs dataflow graphs on worker processes."""

from zrt import eager, errors, raw_ops
from zrt.client.building.control import cond, while_loop
from zrt.client.building.graph import Graph, control_dependencies, device, load_graph
from zrt.client.building.py_func import py_func
from zrt.client.building.queues import FIFOQueue
from zrt.client.building.sources import constant, group, placeholder
from zrt.client.building.variables import Variable, global_variables_initializer
from zrt.client.saved_model import load_saved_model
from zrt.client.session import Session
from zrt.client.trace import write_trace
from zrt.cluster.local import LocalCluster
from zrt.cluster.on_ray import RayCluster
from zrt.proto.config_pb2 import CallableOptions, ConfigProto, RunMetadata, RunOptions
from zrt.proto.graph_pb2 import GraphDef
from zrt.transport.memory import shared_empty

__all__ = [
    "CallableOptions",
    "ConfigProto",
    "FIFOQueue",
    "Graph",
    "GraphDef",
    "LocalCluster",
    "RayCluster",
    "RunMetadata",
    "RunOptions",
    "Session",
    "Variable",
    "cond",
    "constant",
    "control_dependencies",
    "device",
    "eager",
    "errors",
    "global_variables_initializer",
    "group",
    "load_graph",
    "load_saved_model",
    "placeholder",
    "py_func",
    "raw_ops",
    "shared_empty",
    "while_loop",
    "write_trace",
]
