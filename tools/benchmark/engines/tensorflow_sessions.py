"""TensorFlow's sessions with their default options: on gRPC servers, and in process."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import tensorflow

from tools.benchmark import stages
from tools.benchmark.engines import A, B, Engine, Step
from tools.benchmark.stages import Array

tf = tensorflow.compat.v1

_SERVERS = """\
import os, sys, tensorflow as tf
addresses = sys.argv[1:]
task = next((task for task in range(1, len(addresses)) if os.fork() == 0), 0)
tf.distribute.Server({"worker": addresses}, task_index=task).join()
"""


class TensorFlowInProcess(Engine):
    _target = ""

    def relay(self, workers: int) -> Step:
        with tf.Graph().as_default():
            x, y = self._relay(workers)
            session = self._session()
        return lambda value: session.run(y, {x: value})

    def prepared_relay(self, workers: int) -> Step:
        with tf.Graph().as_default():
            x, y = self._relay(workers)
            return self._callable(y, [x])

    def fill_reduce(self) -> Step:
        with tf.Graph().as_default(), self._on(A):
            count, value = _scalar(tf.int64), _scalar()
            filled = tf.fill([count], value)
            with self._on(B):
                return self._callable(tf.reduce_max(filled), [count, value])

    def feed_reduce(self) -> Step:
        with tf.Graph().as_default(), self._on(A):
            x = tf.placeholder(tf.float32, [None])
            return self._callable(tf.reduce_max(x), [x])

    def fill_fetch(self) -> Step:
        with tf.Graph().as_default(), self._on(A):
            count, value = _scalar(tf.int64), _scalar()
            return self._callable(tf.fill([count], value), [count, value])

    def scalar_chain(self, times: int) -> Step:
        with tf.Graph().as_default(), self._on(A):
            feeds = [_scalar(), _scalar(), _scalar()]
            return self._callable(stages.multiply_add(times, *feeds), feeds)

    def scalar_loop(self) -> Step:
        with tf.Graph().as_default(), self._on(A):
            times, x, factor, addend = _scalar(tf.int32), _scalar(), _scalar(), _scalar()
            _, y = tf.while_loop(
                lambda i, y: i < times, lambda i, y: (i + 1, y * factor + addend), (0, x)
            )
            return self._callable(y, [times, x, factor, addend])

    def elementwise(self, x: Array) -> Step:
        with tf.Graph().as_default(), self._on(A):
            session, variable = self._session_with_variable(x)
            a, b = _scalar(), _scalar()
            return session.make_callable(stages.eight_ops(variable.value(), a, b, tf), [a, b])

    def parameter_server(self, weights: Array) -> Step:
        with tf.Graph().as_default(), self._on(A):
            session, variable = self._session_with_variable(weights)
            read = variable.read_value()
            with self._on(B):
                goal = _scalar()
                change = stages.gradient(read, goal)
                last = change[-1]
            update = variable.assign_sub(change, read_value=False)
            step = session.make_callable([last, update], [goal])
        return lambda value: step(value)[0]

    def model(self, graph_file: Path) -> Step:
        return self.graph_session(graph_file).make_callable("y:0", ["x:0"])

    def saved_model(self, folder: Path) -> Step:
        model = tensorflow.saved_model.load(str(folder))
        return lambda x: model.signatures["serving_default"](x=tf.constant(x))["output_0"].numpy()

    def graph_session(self, graph_file: Path) -> Any:
        with tf.Graph().as_default():
            tf.import_graph_def(tf.GraphDef.FromString(graph_file.read_bytes()), name="")
            return self._session()

    def _on(self, worker: int) -> Any:
        return tf.device("/cpu:0")

    def _relay(self, workers: int) -> tuple[Any, Any]:
        with self._on(A):
            y = x = _scalar()
        for worker in range(workers):
            with self._on(worker):
                y = stages.hop(y)
        return x, y

    def _session(self) -> Any:
        session = tf.Session(self._target)
        self.row_scope.callback(session.close)
        return session

    def _callable(self, fetch: Any, feeds: list[Any]) -> Step:
        return self._session().make_callable(fetch, feeds)

    def _session_with_variable(self, value: Array) -> tuple[Any, Any]:
        initial = tf.placeholder(tf.float32, value.shape)
        variable = tf.Variable(initial, name=f"floats_{value.size}", use_resource=True)
        session = self._session()
        session.run(variable.initializer, {initial: value})
        return session, variable


class TensorFlowGrpc(TensorFlowInProcess):
    """A server for each worker, forked after one import. A is the master too, which saves a hop."""

    def __init__(self, workers: int, life: ExitStack) -> None:
        addresses = _free_addresses(workers)
        first = subprocess.Popen([sys.executable, "-c", _SERVERS, *addresses], process_group=0)
        life.callback(first.wait)
        life.callback(os.killpg, first.pid, signal.SIGKILL)
        self._target = f"grpc://{addresses[A]}"
        super().__init__(workers, life)

    def _on(self, worker: int) -> Any:
        return tf.device(f"/job:worker/task:{worker}")


def _scalar(dtype: Any = tf.float32) -> Any:
    return tf.placeholder(dtype, ())


def _free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in held]
