"""GPU devices as a user meets them."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import zrt
from tests.graph_defs import const, graph_def, node
from tests.kernels.native.support import noise
from zrt import errors

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

GPU = "/device:GPU:0"
KERAS = Path(__file__).parents[1] / "models/data/keras"


def traced(session, fetches, feeds=None):
    """The results, and the label of each span, by its device and its name."""
    metadata, options = zrt.RunMetadata(), zrt.RunOptions(trace_level="FULL_TRACE")
    results = session.run(fetches, feeds, options=options, run_metadata=metadata)
    stats = metadata.step_stats.dev_stats
    return results, {(d.device, n.node_name): n.timeline_label for d in stats for n in d.node_stats}


def regions_on_gpus(spans):
    labels = [label for (device, _), label in spans.items() if "GPU" in device]
    return [label for label in labels if "_NativeRegion" in label and "on the host" not in label]


def device_names(cluster):
    return [device.name for device in zrt.Session(cluster.target).list_devices()]


def test_devices_are_listed_with_their_memory(cluster):
    devices = zrt.Session(cluster.target).list_devices()
    assert [device.device_type for device in devices] == ["CPU", "GPU"] * 2
    assert devices[3].name == "/job:localhost/replica:0/task:1/device:GPU:0"
    assert 1 << 30 <= devices[3].memory_limit_bytes != devices[2].memory_limit_bytes


def test_a_product_runs_with_its_nodes_on_any_devices(cluster):
    size = 1 << 16  # enough to travel in shared memory
    a, b = np.full((1, size), 2, np.float32), np.full((size, 1), 3, np.float32)
    for on_a, on_b, on_c in itertools.product(device_names(cluster), repeat=3):
        nodes = const("a", a, device=on_a), const("b", b, device=on_b)
        graph = graph_def(*nodes, node("c", "MatMul", "a", "b", device=on_c))
        with zrt.Session(cluster.target, graph) as session:
            product, spans = traced(session, "c:0")
        assert product == 6 * size and (on_c, "c") in spans
        assert len(regions_on_gpus(spans)) == ("GPU" in on_c)


def test_strings_pass_between_any_devices(cluster):
    words = np.full((2, 2), b"hello, world", object)
    for on_a, on_b in itertools.product(device_names(cluster), repeat=2):
        with zrt.Graph().as_default() as graph, zrt.device(on_a):
            a = zrt.constant(words)
            with zrt.device(on_b):
                b = zrt.raw_ops.Identity(input=a)
        with zrt.Session(cluster.target, graph) as session:
            np.testing.assert_array_equal(session.run(b), words)


@pytest.mark.parametrize("level", [0, -1])
def test_only_what_is_placed_on_a_gpu_runs_there_at_any_opt_level(cluster, level):
    config, w, x = zrt.ConfigProto(), noise(64, 64), noise(3, 64)
    config.graph_options.optimizer_options.opt_level = level
    with zrt.Graph().as_default() as graph:
        fed = zrt.placeholder(np.float32)
        before = zrt.raw_ops.MatMul(a=fed, b=w)
        with zrt.device(f"/task:1{GPU}"):
            inside = zrt.raw_ops.Atan(x=zrt.raw_ops.Tanh(x=before, name="first"), name="foreign")
            inside = zrt.raw_ops.Neg(x=inside, name="second")
        after = zrt.raw_ops.MatMul(a=inside, b=w)
    with zrt.Session(cluster.target, graph, config) as session:
        y, spans = traced(session, after, {fed: x})
    np.testing.assert_allclose(y, -np.arctan(np.tanh(x @ w)) @ w, atol=1e-4)
    on_gpu = {name: label for (device, name), label in spans.items() if "GPU" in device}
    assert {"first", "foreign", "second"} <= on_gpu.keys() and len(regions_on_gpus(spans)) == 2
    assert "on the host: it has no native form" in on_gpu["foreign"]
    assert not any("MatMul" in label for label in on_gpu.values())


def test_work_on_variables_alone_runs_on_the_gpu_and_sees_updates(cluster):
    w = noise(8, 8)
    with zrt.Graph().as_default() as graph, zrt.device(GPU):
        weights = zrt.Variable(w)
        y = (weights @ weights * 2).sum()
        train = weights.assign_sub(weights * 0.5, read_value=False)
    with zrt.Session(cluster.target, graph) as session:
        session.run(weights.initializer)
        for scale in (1, 0.25):
            total, spans = traced(session, y)
            np.testing.assert_allclose(total, (w @ w * 2).sum() * scale, rtol=1e-5)
            assert regions_on_gpus(spans) and not any("MatMul(" in x for x in spans.values())
            assert regions_on_gpus(traced(session, train)[1])


def test_loops_branches_and_functions_work_on_a_gpu(cluster):
    with zrt.Graph().as_default() as graph, zrt.device(GPU):
        x = zrt.placeholder(np.float32, [])
        _, y = zrt.while_loop(lambda i, y: i < 5, lambda i, y: (i + 1, y * 2), (np.int32(0), x))
        y = zrt.cond(y > 0, lambda: y + 1, lambda: y - 1)
        y = zrt.py_func(abs, [y], np.float32) * 3
    with zrt.Session(cluster.target, graph) as session:
        result, spans = traced(session, y, {x: -1})
    assert result == 99 and len(regions_on_gpus(spans)) >= 4


def test_bad_operands_and_a_full_gpu_leave_the_session_usable(cluster):
    with zrt.Graph().as_default() as graph, zrt.device(GPU):
        x, index = zrt.placeholder(np.float32), zrt.placeholder(np.int32)
        y = zrt.raw_ops.GatherV2(params=x, indices=index, axis=0, name="pick")
        huge = zrt.raw_ops.BroadcastTo(input=x, shape=[1 << 20, 1 << 20, 1 << 6, 2]).sum()
    with zrt.Session(cluster.target, graph) as session:
        with pytest.raises(errors.ResourceExhaustedError, match="GPU is out of memory"):
            session.run(huge, {x: [1, 2]})
        for bad in (2, -1):
            with pytest.raises(errors.InvalidArgumentError, match=r"'pick'.* not in"):
                session.run(y, {x: [1, 2], index: bad})
        assert session.run(y, {x: [1, 2], index: 1}) == 2
        assert np.isnan(session.run(y, {x: [1, np.nan], index: 1}))


def test_float32_keeps_all_its_bits(cluster):
    x = np.full((1, 64, 64, 64), 1 + 2**-20, np.float32)
    with zrt.Graph().as_default() as graph, zrt.device(GPU):
        fed, same = zrt.placeholder(np.float32, x.shape), np.eye(64, dtype=np.float32)
        images = zrt.raw_ops.Conv2D(
            input=fed, filter=same[None, None], strides=[1] * 4, padding="SAME"
        )
        y = images @ same
    with zrt.Session(cluster.target, graph) as session:
        np.testing.assert_allclose(session.run(y, {fed: x}), x, rtol=2**-21)


def test_an_eager_op_runs_on_a_gpu(cluster):
    with zrt.eager.Context(cluster.target) as context:
        a = context.constant(noise(4, 4))
        [product] = context.execute("MatMul", [a, a], device=GPU)
        assert "GPU" in product.device
        np.testing.assert_allclose(product.numpy(), noise(4, 4) @ noise(4, 4), atol=1e-5)


_PRIVATE = """
import sys, numpy as np, psutil, zrt

def with_torch():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return [p.pid for p in family if any("libtorch" in m.path for m in p.memory_maps())]

def kinds(session):
    return [device.device_type for device in session.list_devices()]

with zrt.Graph().as_default() as graph:
    x = zrt.placeholder(np.float32)
    y = x + 1
with zrt.Session(graph=graph) as session:
    assert session.run(y, {x: 1}) == 2 and kinds(session) == ["CPU"]
    with graph.as_default(), zrt.device("/gpu:0"):
        z = y * 3
    assert session.run(y, {x: 1}) == 2 and not with_torch()
    assert session.run(z, {x: 1}) == 6 and kinds(session) == ["CPU", "GPU"]
    assert len(with_torch()) == 1 and "torch" not in sys.modules
config = zrt.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
with zrt.Session(graph=graph, config=config) as session:
    assert session.run(z, {x: 1}) == 6 and kinds(session) == ["CPU"]

outputs = []
for device in ("", "/device:GPU:0"):
    with zrt.device(device), zrt.load_saved_model(sys.argv[1]) as model:
        outputs += model.signatures["serve"](x=np.ones((3, 2))).values()
        assert len(with_torch()) == bool(device)
np.testing.assert_allclose(*outputs, atol=1e-5)
"""


def test_a_private_cluster_gets_the_gpus_that_are_named_and_only_its_worker_loads_torch(gpus):
    done = subprocess.run([sys.executable, "-c", _PRIVATE, KERAS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_command_line_puts_a_graph_on_a_gpu_and_says_what_stays_on_the_host(gpus, tmp_path):
    with zrt.Graph().as_default() as graph:
        x = zrt.placeholder(np.float32, name="x")
        zrt.raw_ops.Neg(x=zrt.raw_ops.Lgamma(x=x + 1), name="y")
    (tmp_path / "g.pb").write_bytes(graph.as_graph_def().SerializeToString())

    def command(name, *words):
        given = [sys.executable, "-m", "zrt", name, "g.pb", "--device", "/gpu:0", *words]
        return subprocess.check_output(given, cwd=tmp_path, text=True)

    plan = command("inspect", "--plan")
    assert plan.count("_NativeRegion") == 2
    assert "@/device:GPU:0  # on the host: it has no native form" in plan
    assert "-0.693" in command("run", "--feed", "x=2", "--trace", "trace.json")
    assert "_NativeRegion" in (tmp_path / "trace.json").read_text()
    np.save(tmp_path / "x.npy", np.float32([2, 2, 3]))
    command("run", "--feed", "x=x.npy", "--batch-size", "2", "--out", "y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), -np.log([2, 2, 6]), rtol=1e-5)
