from . import eager, errors, raw_ops
from . import tensorflow as tensorflow
from . import torch as torch
from .client.session import Session
from .client.trace import write_trace
from .cluster.local import LocalCluster
from .cluster.ray.cluster import RayCluster
from .framework.dtypes import Object
from .graph.blocks import control_dependencies, device
from .graph.control import cond, while_loop
from .graph.graph import Graph
from .graph.loading import load_graph
from .graph.py_func import py_func
from .graph.queues import FIFOQueue
from .graph.sources import constant, group, placeholder
from .graph.variables import Variable, global_variables_initializer
from .models.model import load_saved_model
from .pool.executor import Executor, current_executor
from .pool.optional import register_joblib
from .pool.process_pool import Pool
from .proto.config_pb2 import CallableOptions, ConfigProto, RunMetadata, RunOptions
from .proto.graph_pb2 import GraphDef
from .streams.stream import stream
from .transport.shm.memory import shared_empty

__all__ = [
    "CallableOptions",
    "ConfigProto",
    "Executor",
    "FIFOQueue",
    "Graph",
    "GraphDef",
    "LocalCluster",
    "Object",
    "Pool",
    "RayCluster",
    "RunMetadata",
    "RunOptions",
    "Session",
    "Variable",
    "cond",
    "constant",
    "control_dependencies",
    "current_executor",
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
    "register_joblib",
    "shared_empty",
    "stream",
    "while_loop",
    "write_trace",
]
