"""Graph files for the tests of the command line."""

import contextlib
from pathlib import Path

import numpy as np

import zrt


@contextlib.contextmanager
def saved_as(path):
    with zrt.Graph().as_default() as graph:
        yield
    Path(path).write_bytes(graph.as_graph_def().SerializeToString())


def named(name, tensor):
    return zrt.raw_ops.Identity(input=tensor, name=name)


def write_double(path="double.pb", device="/task:1"):
    with saved_as(path):
        x = zrt.placeholder(np.float32, (None,), name="input")
        with zrt.device("/task:0"):
            twice = x + x
        with zrt.device(device):
            named("output", twice)
