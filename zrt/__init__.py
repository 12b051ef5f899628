"""zrt runs dataflow graphs on worker processes."""

from zrt import raw_ops
from zrt.client.building.control import cond, while_loop
from zrt.client.building.graph import Graph, control_dependencies, device, load_graph
from zrt.client.building.py_func import py_func
from zrt.client.building.queues import FIFOQueue
from zrt.client.building.sources import constant, group, placeholder
from zrt.client.building.variables import Variable, global_variables_initializer

__all__ = [
    "FIFOQueue",
    "Graph",
    "Variable",
    "cond",
    "constant",
    "control_dependencies",
    "device",
    "global_variables_initializer",
    "group",
    "load_graph",
    "placeholder",
    "py_func",
    "raw_ops",
    "while_loop",
]
