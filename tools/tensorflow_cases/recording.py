"""Running cases on TensorFlow."""

from __future__ import annotations

import base64
import logging
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tools.tensorflow_cases.encoding import Call, Case, Run, tensor
from zrt.framework import dtypes
from zrt.framework.errors import Code
from zrt.framework.shapes import Shape

_log = logging.getLogger(__name__)

# Some of TensorFlow's results depend on how many threads share an op.
tf.config.threading.set_intra_op_parallelism_threads(1)


def _foreign(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_foreign, value))
    if isinstance(value, np.dtype):
        return tf.as_dtype(dtypes.to_enum(value))
    if isinstance(value, Shape):
        return tf.TensorShape(value.dims and [None if size < 0 else size for size in value.dims])
    if isinstance(value, np.ndarray):
        if value.dtype.names:
            return tf.bitcast(value.view(value.dtype[0]), _foreign(value.dtype))
        return tf.constant(value, _foreign(value.dtype))
    return value


def _native(value: tf.Tensor) -> Any:
    dtype = dtypes.as_dtype(value.dtype)
    if dtype.names:
        return np.asarray(tf.bitcast(value, dtype[0])).view(dtype)
    return np.asarray(value.numpy(), dtype)


def _outcome(compute: Callable[[], list[Any]]) -> Case:
    try:
        return {"outputs": compute()}
    except tf.errors.OpError as error:
        _log.info("%s", error.message)
        return {"error": Code(int(error.error_code)).name}


def record_call(call: Call) -> Case:
    names = [arg.name for arg in op_def_registry.get(call.op).input_arg]
    keywords = dict(zip(names, call.inputs, strict=True)) | call.attrs

    def compute() -> list[Any]:
        result = getattr(tf.raw_ops, call.op)(**{k: _foreign(v) for k, v in keywords.items()})
        return [_native(value) for value in tf.nest.flatten(result) if value is not None]

    inputs = dict(zip(names, call.inputs, strict=True))
    return {"op": call.op, "inputs": inputs, "attrs": call.attrs} | _outcome(compute)


def record_program(build: Callable[[], list[Any]]) -> Case:
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()  # a program that wants the newer form says so
    with tf.Graph().as_default() as graph:
        runs = build()
        setup = tf.group(v1.global_variables_initializer(), v1.tables_initializer())
    config = v1.ConfigProto(operation_timeout_in_ms=10_000, intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with v1.Session(graph=graph, config=config) as session:
        recorded = [_record_run(session, run) for run in (setup, *runs)]
    packed = zlib.compress(graph.as_graph_def().SerializeToString(deterministic=True), 9)
    return {"name": build.__name__, "graph": base64.b64encode(packed).decode(), "runs": recorded}


def _record_run(session: Any, run: Any) -> Case:
    fetches, feeds = run if isinstance(run, Run) else Run(run)
    wanted = [session.graph.as_graph_element(item) for item in tf.nest.flatten(fetches)]
    tensors = [item.name for item in wanted if isinstance(item, tf.Tensor)]
    targets = [item.name for item in wanted if isinstance(item, tf.Operation)]
    named = {key.name: tensor(value) for key, value in feeds.items()}

    def compute() -> list[Any]:
        return [tensor(value) for value in session.run([tensors, targets], named)[0]]

    return {"fetches": tensors, "targets": targets, "feeds": named} | _outcome(compute)
