"""The engines: zrt and its peers. Each is imported only in the process that measures it."""

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tools.benchmark.stages import Array

Step = Callable[..., Any]
A, B = 0, 1
IN_FLIGHT = 4


class Entry(NamedTuple):
    title: str
    package: str
    module: str = ""  # empty if it is only in the rows of executors or loaders
    class_name: str = ""
    environment: dict[str, str] = {}


ENGINES = {
    "zrt": Entry("zrt", "zrt", "zrt_cluster", "Zrt"),
    "floor": Entry("Floor", "numpy", "floor", "Floor"),
    "baseline": Entry("zrt baseline", "zrt", "zrt_cluster", "Zrt"),
    "tf-grpc": Entry("TensorFlow gRPC", "tensorflow", "tensorflow_sessions", "TensorFlowGrpc"),
    "ray": Entry("Ray actors", "ray", "ray_actors", "RayActors"),
    "ray-compiled": Entry("Ray Compiled Graph", "ray", "ray_compiled", "RayCompiled"),
    "dask": Entry("Dask", "distributed", "dask_cluster", "Dask"),
    "pool": Entry("Process pool", "concurrent", "process_pool", "ProcessPool"),
    "loky": Entry("loky", "loky"),
    "ray-tasks": Entry("Ray tasks", "ray"),
    "zrt-stream": Entry("zrt.stream", "zrt"),
    "torch": Entry("PyTorch's DataLoader", "torch"),
    "ray-data": Entry("Ray Data", "ray"),
    "grain": Entry("Grain", "grain"),
    "tf-local": Entry(
        "TensorFlow in process", "tensorflow", "tensorflow_sessions", "TensorFlowInProcess"
    ),
    "tf-eigen": Entry(
        "TensorFlow without oneDNN",
        "tensorflow",
        "tensorflow_sessions",
        "TensorFlowInProcess",
        {"TF_ENABLE_ONEDNN_OPTS": "0"},
    ),
    "onnxruntime": Entry("ONNX Runtime", "onnxruntime", "onnx_runtime", "OnnxRuntime"),
    "numpy": Entry("numpy", "numpy", "plain_numpy", "Numpy"),
}
# Which of the two is faster depends on the model and the processor.
TENSORFLOWS = ("tf-local", "tf-eigen")
IN_PROCESS = (*TENSORFLOWS, "onnxruntime", "numpy")
# These have no process of their own. In a row that lists one, it takes turns with zrt in zrt's.
TAKING_TURNS = ("floor",)
# Not peers: a row has them only if it names them.
REFERENCES = ("floor", "baseline", "zrt-stream", "tf-eigen", "onnxruntime")
GRAPH_ENGINES = tuple(name for name, e in ENGINES.items() if e.module and name not in REFERENCES)
CLUSTERS = tuple(name for name in GRAPH_ENGINES if name not in IN_PROCESS)
PEER_CLUSTERS = tuple(name for name in CLUSTERS if name != "zrt")


class Engine:
    """Each method prepares one kind of work, untimed, and gives the step to time.

    A and B are the first two workers. `row_scope` is closed when the row has been measured.
    """

    def __init__(self, workers: int, life: ExitStack) -> None:
        self.row_scope = life.enter_context(ExitStack())

    def relay(self, workers: int) -> Step:
        """step(x): a scalar takes a `hop` on each of the first `workers`, in turn."""
        raise NotImplementedError

    def prepared_relay(self, workers: int) -> Step:
        """The same, by the engine's way to repeat a step quickly, if it has one."""
        return self.relay(workers)

    def submitted_relay(self, workers: int) -> Step:
        """The same, through a future."""
        return self.relay(workers)

    def function_relay(self, workers: int) -> Step:
        """The same, with `hop` as a Python function rather than as ops."""
        return self.relay(workers)

    def fill_reduce(self) -> Step:
        """step(count, value): A fills an array, and B gives its maximum."""
        raise NotImplementedError

    def feed_reduce(self) -> Step:
        """step(array): A gives the maximum of the client's array."""
        raise NotImplementedError

    def fill_fetch(self) -> Step:
        """step(count, value): A fills an array, and the client gets it."""
        raise NotImplementedError

    def scalar_chain(self, times: int) -> Step:
        """step(x, factor, addend): `multiply_add` on A, unrolled if the engine has graphs."""
        raise NotImplementedError

    def scalar_loop(self) -> Step:
        """step(times, x, factor, addend): `multiply_add` on A, as a loop."""
        raise NotImplementedError

    def elementwise(self, x: Array) -> Step:
        """step(a, b): the client gets `eight_ops` of `x`, which A can read already."""
        raise NotImplementedError

    def parameter_server(self, weights: Array) -> Step:
        """step(goal): B computes the `gradient` of A's weights, and A subtracts it."""
        raise NotImplementedError

    def pipeline(self, size: int) -> Step:
        """step(arrays): `scale` on A, then `reduce` on B, with `IN_FLIGHT` of `size` under way."""
        raise NotImplementedError

    def model(self, graph_file: Path) -> Step:
        """step(x): "y:0" of a frozen GraphDef, with "x:0" fed."""
        raise NotImplementedError

    def saved_model(self, folder: Path) -> Step:
        """step(x): the output of a SavedModel's default signature, whose input is "x"."""
        raise NotImplementedError

    def graph_session(self, graph_file: Path) -> Any:
        """A session, with TensorFlow's `run`, on a GraphDef."""
        raise NotImplementedError


def load(name: str) -> Callable[[int, ExitStack], Engine]:
    entry = ENGINES[name]
    os.environ.update(entry.environment)
    return getattr(importlib.import_module(f"{__name__}.{entry.module}"), entry.class_name)


@contextmanager
def started(name: str, workers: int) -> Iterator[Engine]:
    with ExitStack() as life:
        yield load(name)(workers, life)
