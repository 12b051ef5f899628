"""Regions in sessions, and weights that change."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import zrt
from tests.analysis.sketch import Sketch
from tests.kernels.native.support import context, noise, placed, regions_of
from zrt.analysis.optimize.regions import choose_regions
from zrt.framework.dtypes import FLOAT32
from zrt.framework.shapes import Shape
from zrt.kernels.context import StepAbortedError
from zrt.kernels.native import compiled
from zrt.kernels.native.engines import onnx
from zrt.kernels.native.region import run_region

SIDE = 64


@pytest.fixture
def packings(monkeypatch):
    made, engine = [], compiled.make_engine
    monkeypatch.setattr(compiled, "make_engine", lambda *given: made.append(1) or engine(*given))
    return made


def layers(count=1):
    """A function of the weights and the input."""
    s = Sketch()
    handle = s.VarHandleOp(dtype=FLOAT32, shape=Shape((SIDE, SIDE)), shared_name="w")
    y, weights = s.arg(FLOAT32), s.ReadVariableOp(handle, dtype=FLOAT32)
    for _ in range(count):
        y = s.Tanh(s.MatMul(y, weights))
    (node,) = regions_of(choose_regions(placed(s.graph([y]))))
    region = node.attrs["region"]
    return lambda w, x, step=None: run_region([w, x], region=region, context=step or context())[0]


def test_weights_are_packed_once_for_every_batch_size_and_every_equal_copy(packings, engine):
    run, w = layers(), noise(SIDE, SIDE)
    for batch in (1, 5, 64, 1):
        x = noise(batch, SIDE)
        np.testing.assert_allclose(run(w.copy(), x), np.tanh(x @ w), atol=1e-5)
    assert len(packings) == 1


def test_a_result_has_the_same_bits_whatever_ran_before(engine):
    run, x = layers(), noise(3, SIDE)
    for seed in range(6):
        w = noise(SIDE, SIDE, seed=seed)
        fresh = layers()(w, x)
        for _ in range(12 if seed == 5 else 1):
            np.testing.assert_array_equal(run(w, x), fresh)


def test_an_abort_stops_a_run_between_operators(monkeypatch):
    run, w, step, stopped = layers(200), noise(SIDE, SIDE), context(), []
    run(w, noise(1, SIDE))
    native = onnx.Engine.run

    def aborted_soon(*arguments):
        threading.Timer(0.02, step.abort).start()
        try:
            return native(*arguments)
        except Exception as error:
            stopped.append(str(error))
            raise

    monkeypatch.setattr(onnx.Engine, "run", aborted_soon)
    with pytest.raises(StepAbortedError, match="aborted"):
        run(w, np.ones((1 << 16, SIDE), np.float32), step)
    assert "terminate" in stopped[0]


def traced(session, fetch, feeds):
    metadata, options = zrt.RunMetadata(), zrt.RunOptions(trace_level="FULL_TRACE")
    session.run(fetch, feeds, options=options, run_metadata=metadata)
    return str(metadata)


def test_a_session_sees_updates_names_failing_nodes_and_keeps_nans(cluster):
    w, x = noise(SIDE, SIDE), noise(4, SIDE)
    with zrt.Graph().as_default() as graph:
        fed, weights = zrt.placeholder(np.float32), zrt.Variable(w)
        y = zrt.raw_ops.Relu(features=zrt.raw_ops.MatMul(a=fed, b=weights, name="layer"))
        update = weights.assign_add(np.ones_like(w), read_value=False)
    with zrt.Session(cluster.target, graph) as session:
        session.run(weights.initializer)
        for added in range(2):
            expected = np.maximum(x @ (w + added), 0)
            np.testing.assert_allclose(session.run(y, {fed: x}), expected, atol=1e-4)
            session.run(update)
        trace = traced(session, y, {fed: x})
        assert "_NativeRegion" in trace and "not native" not in trace
        assert session.run(y, {fed: x[:0]}).shape == (0, SIDE)
        x[1, 0] = np.nan
        assert np.isnan(session.run(y, {fed: x})).all(axis=1).tolist() == [0, 1, 0, 0]
        assert "not native: a value is infinite or NaN" in traced(session, y, {fed: x})
        with pytest.raises(zrt.errors.InvalidArgumentError, match=r"'layer' \(MatMul"):
            session.run(y, {fed: x[:, 1:]})


@pytest.mark.slow
def test_memory_limit_counts_packed_weights_and_scratch():
    mib = 1 << 20
    with zrt.Graph().as_default() as graph:
        x = zrt.placeholder(np.float32, [None, 1024])
        weights = zrt.Variable(zrt.raw_ops.Fill(dims=[1024, 4096], value=np.float32(1)))  # 16 MiB
        hidden = x @ weights
        y = (np.tanh(hidden) * np.sin(hidden) + hidden).max()
        size = zrt.placeholder(np.int32, [1])
        filled = zrt.raw_ops.Fill(dims=size, value=np.uint8(1)).max()
    with zrt.LocalCluster(1, memory_limit=64 * mib) as cluster:
        with zrt.Session(cluster.target, graph) as session:
            session.run(weights.initializer)
            assert session.run(filled, {size: [40 * mib]}) == 1
            assert session.run(y, {x: np.zeros((256, 1024))}) == 0
            with pytest.raises(zrt.errors.ResourceExhaustedError, match="memory_limit"):
                session.run(filled, {size: [40 * mib]})
            with pytest.raises(zrt.errors.ResourceExhaustedError, match="memory_limit"):
                session.run(y, {x: np.zeros((1024, 1024))})  # three tensors of 16 MiB
            assert session.run(y, {x: np.zeros((256, 1024))}) == 0
            assert session.run(filled, {size: [24 * mib]}) == 1
        with zrt.Session(cluster.target, graph) as session:
            assert session.run(filled, {size: [40 * mib]}) == 1


_MODEL = """
import sys, time, numpy as np, psutil, zrt

def loaders():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return [p for p in family if any("onnxruntime" in m.path for m in p.memory_maps())]

def packets():
    rows = [line.split() for line in open("/proc/net/snmp") if line.startswith("Ip:")]
    counts = dict(zip(*rows))
    return int(counts["OutRequests"]) + int(counts["OutNoRoutes"])

with zrt.Graph().as_default() as graph:
    x = zrt.placeholder(np.float32)
    small, large = (zrt.raw_ops.MatMul(a=x, b=np.ones((8, n), np.float32)) for n in (8, 1024))
plain = zrt.ConfigProto()
plain.graph_options.optimizer_options.opt_level = -1
feeds = {x: np.ones((256, 8), np.float32)}
with zrt.LocalCluster(1) as cluster:
    session, off = (zrt.Session(cluster.target, graph, config=c) for c in (None, plain))
    with session, off:
        session.run(small, feeds), off.run(large, feeds)
        assert not loaders()
        assert (session.run(large, feeds) == 8).all()
        (worker,) = loaders()
        assert worker.pid != psutil.Process().pid
        time.sleep(0.5)
        before = sum(worker.cpu_times()[:2])
        time.sleep(1)
        assert sum(worker.cpu_times()[:2]) - before < 0.03
        assert not worker.net_connections("inet")
print(packets())
"""


@pytest.mark.slow
def test_only_a_worker_that_needs_it_loads_the_runtime_which_then_reports_nothing(tmp_path):
    isolated = ["unshare", "--net", "--map-root-user"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("network namespaces are not allowed here")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("XDG_")}
    environment |= {"HOME": str(tmp_path), "ORT_DISABLE_TELEMETRY": "0"}
    command = [*isolated, sys.executable, "-c", _MODEL]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "0\n"), done.stderr
    assert not list(tmp_path.iterdir())
