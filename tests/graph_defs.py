"""Short ways to write GraphDefs, and to look into a cluster."""

import time

import numpy as np

import zrt
from zrt.calls.deadline import Deadline
from zrt.connection.connection import connect
from zrt.framework import attrs
from zrt.framework.shapes import Shape
from zrt.proto.graph_pb2 import NodeDef
from zrt.protocol import messages

F32 = np.dtype(np.float32)
LONG_MICROS = 600_000_000  # past the tests' timeout, so a test that waits for it fails


def node(name, op, *inputs, device="", **values):
    encoded = {key: attrs.to_proto(value) for key, value in values.items()}
    return NodeDef(name=name, op=op, input=inputs, device=device, attr=encoded)


def const(name, value, dtype=np.float32, device=""):
    array = np.array(value, dtype)
    return node(name, "Const", device=device, value=array, dtype=array.dtype)


def placeholder(name, dtype=F32, shape=None, device=""):
    return node(name, "Placeholder", device=device, dtype=np.dtype(dtype), shape=Shape.of(shape))


def graph_def(*nodes):
    graph = zrt.GraphDef(node=nodes)
    graph.versions.producer = 2474
    return graph


def device(task, cpu=0):
    return f"/job:localhost/replica:0/task:{task}/device:CPU:{cpu}"


def traced(session, fetches, feed_dict=None):
    """A run's results, and its node stats by device."""
    metadata = zrt.RunMetadata()
    options = zrt.RunOptions(trace_level=zrt.RunOptions.FULL_TRACE)
    results = session.run(fetches, feed_dict, options, metadata)
    return results, {d.device: list(d.node_stats) for d in metadata.step_stats.dev_stats}


def transfers(stats):
    return [s.transfer for nodes in stats.values() for s in nodes if s.HasField("transfer")]


def loads(target):
    """What each worker holds."""
    deadline = Deadline.after(30)
    with connect(target) as connection, connection.call() as call:
        workers = {worker.address: worker.task for worker in connection.status(deadline).workers}
        connection.endpoint.send(list(workers), messages.Describe(call.id, connection.address))
        return [envelope.message.body for envelope in call.wait(workers, deadline)]


def eventually(condition, seconds=20):
    """Wait for what another process does in its own time."""
    limit = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < limit, "the condition never held"
        time.sleep(0.01)
