"""ONNX Runtime: writing a listing as a model, and running it. Only this module knows of either."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from zrt.framework.dtypes import FLOAT32, Array
from zrt.kernels import parallel
from zrt.kernels.context import Context, Memory
from zrt.kernels.native.listing import CHECKSUM, Listing, Subgraph, is_inline
from zrt.kernels.native.terms import ELEMENT_TYPES

if TYPE_CHECKING:
    from zrt.proto import onnx_pb2

_IR_VERSION, _OPSET = 9, 20
_FATAL = 4  # Errors are raised, so they need not be logged too.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_SETTINGS = {
    # Long enough to span the gap between two operators. More would starve other workers.
    "session.intra_op.spin_duration_us": "100",
    # Weights that have been packed are then freed, where the arena would keep them.
    "session.use_device_allocator_for_initializers": "1",
}


@functools.cache
def _runtime() -> Any:
    # Without this, its import leaves an id on disk, and it reports to its maker.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.set_default_logger_severity(_FATAL)
    return onnxruntime


@functools.cache
def _map_large_blocks() -> None:
    """In the C heap they would leave gaps, which no limit counts."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, 4 << 20)
    mallopt(_M_TRIM_THRESHOLD, 16 << 20)


class Engine:
    """One session. Several threads may run it at once."""

    def __init__(self, listing: Listing, memory: Memory) -> None:
        runtime = _runtime()
        weakref.finalize(self, memory.charge(listing.constant_bytes()))
        constants = listing.checked_constants()
        large = {name: x for name, x in constants.items() if not is_inline(listing.constants[name])}
        options = runtime.SessionOptions()
        options.intra_op_num_threads = parallel.threads()
        options.enable_mem_pattern = False  # it would keep a plan and a block for every shape
        if memory.is_limited():  # scratch then counts during a run, so none may stay after it
            options.enable_cpu_mem_arena = False
            _map_large_blocks()
        options.log_severity_level = _FATAL
        for key, value in _SETTINGS.items():
            options.add_session_config_entry(key, value)
        if large:
            buffers = [array.reshape(-1).view(np.uint8) for array in large.values()]
            lengths = list(map(len, buffers))
            options.add_external_initializers_from_files_in_memory(list(large), buffers, lengths)
        self._outputs = listing.outputs
        try:
            self._session = runtime.InferenceSession(
                _model(listing, constants),
                options,
                providers=["CPUExecutionProvider"],
                enable_fallback=False,
                disabled_optimizers=["Pad_Fusion"],  # it takes zeros before a max pool for padding
            )
        except Exception as error:
            _raise_if_out_of_memory(error)
            raise
        self._trim_heap = functools.partial(ctypes.CDLL(None).malloc_trim, 0)
        self._trim_heap()

    def __del__(self) -> None:
        """The C heap would otherwise keep the pages of the weights and the scratch memory."""
        if vars(self).pop("_session", None) is not None:
            self._trim_heap()

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[Array], context: Context) -> bool:
        """Fill `outputs`. False if the run met an infinity or a NaN."""
        binding, checksum = self._session.io_binding(), np.empty((), FLOAT32)
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        for name, array in zip((*self._outputs, CHECKSUM), (*outputs, checksum), strict=True):
            element_type = ELEMENT_TYPES[array.dtype]
            binding.bind_output(name, "cpu", 0, element_type, array.shape, array.ctypes.data)
        options = _runtime().RunOptions()
        with context.on_abort(functools.partial(setattr, options, "terminate", True)):
            context.check()
            try:
                self._session.run_with_iobinding(binding, options)
            except Exception as error:
                _raise_if_out_of_memory(error)
                raise
        return math.isfinite(checksum)


def _raise_if_out_of_memory(error: Exception) -> None:
    if any(words in str(error) for words in ("bad_alloc", "Failed to allocate memory")):
        raise MemoryError("Out of memory in a native region.") from None


def _model(listing: Listing, constants: Mapping[str, Array]) -> bytes:
    from zrt.proto import onnx_pb2

    model = onnx_pb2.ModelProto(ir_version=_IR_VERSION)
    model.opset_import.add(version=_OPSET)
    model.opset_import.add(domain="com.microsoft", version=1)
    graph = model.graph
    inputs, outputs = (*listing.inputs, *listing.parameters), (*listing.outputs, CHECKSUM)
    _write_graph(graph, Subgraph(inputs, (*listing.operations,), outputs), listing)
    for name, array in constants.items():
        tensor = graph.initializer.add(name=name, dims=array.shape)
        tensor.data_type = ELEMENT_TYPES[array.dtype]
        if not is_inline(listing.constants[name]):
            tensor.data_location = tensor.EXTERNAL
            tensor.external_data.add(key="location", value=name)
        else:
            tensor.raw_data = array.tobytes()
    return model.SerializeToString()


def _write_graph(graph: onnx_pb2.GraphProto, subgraph: Subgraph, listing: Listing) -> None:
    graph.name = "region"
    for op, inputs, outputs, attrs in subgraph.operations:
        domain, _, op_type = op.rpartition(":")
        node = graph.node.add(op_type=op_type, domain=domain, input=inputs, output=outputs)
        for key, value in attrs:
            _set_attribute(node.attribute.add(name=key), value, listing)
    made = [name for operation in subgraph.operations for name in operation.outputs]
    lists = dict.fromkeys(subgraph.inputs, graph.input)
    lists |= dict.fromkeys(subgraph.outputs, graph.output)
    lists |= {name: graph.value_info for name in made if name not in lists}
    for name, descriptions in lists.items():
        dtype, dims = listing.types[name]
        described = descriptions.add(name=name).type.tensor_type
        described.elem_type = ELEMENT_TYPES[dtype]
        described.shape.SetInParent()
        for size in dims:
            described.shape.dim.add(dim_value=size or None)


def _set_attribute(attribute: onnx_pb2.AttributeProto, value: Any, listing: Listing) -> None:
    if isinstance(value, Subgraph):
        attribute.type = attribute.GRAPH
        _write_graph(attribute.g, value, listing)
    elif isinstance(value, float):
        attribute.type, attribute.f = attribute.FLOAT, value
    elif isinstance(value, str):
        attribute.type, attribute.s = attribute.STRING, value.encode()
    elif isinstance(value, tuple):
        attribute.type = attribute.INTS
        attribute.ints.extend(value)
    else:
        attribute.type, attribute.i = attribute.INT, value
