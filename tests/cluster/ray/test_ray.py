"""RayCluster on two real Ray nodes. Each test's body runs in the sandbox of tools/two_hosts.py."""

import contextlib
import importlib.util
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest

import zrt
from tests.graph_defs import eventually, traced, transfers
from tests.pool.far_checks import CHECKS
from tests.test_conformance import CASES
from tools.two_hosts import FAR_IP, NEAR_IP, RAY_ADDRESS, ROOT, TwoHosts, sandboxed, why_not
from zrt.connection.status import status_report

MIB = 1 << 20
SPREAD = {"resources_per_worker": {"CPU": 0.25}, "placement_strategy": "spread"}
BODIES = {}


@pytest.fixture(scope="module")
def sandbox():
    if reason := why_not():
        pytest.skip(reason)
    code = f"import {__name__} as tests; tests.serve()"
    with sandboxed("-c", code, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process


def on_two_hosts(body):
    BODIES[body.__name__] = body

    @pytest.mark.slow
    def test(sandbox):
        print(body.__name__, file=sandbox.stdin, flush=True)
        if failure := json.loads(sandbox.stdout.readline() or '"The sandbox has ended."'):
            pytest.fail(failure, pytrace=False)

    return test


def serve():
    import ray

    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    hosts = TwoHosts(cpus=1, gpus=2)
    ray.init(RAY_ADDRESS)
    for name in sys.stdin:
        failure = None
        try:
            BODIES[name.strip()](hosts)
            eventually(nothing_is_left)
        except BaseException:
            failure = traceback.format_exc()
        print(json.dumps(failure), file=answers, flush=True)


def processes(pattern):
    everyone = psutil.process_iter(["cmdline"])
    return [p for p in everyone if re.search(pattern, " ".join(p.info["cmdline"] or ()))]


def nothing_is_left():
    import ray

    groups = ray.util.placement_group_table().values()
    return not processes(r"ray::\w+Actor|zrt\.cluster\.") and all(
        group["state"] == "REMOVED" for group in groups
    )


def tasks_by_host(cluster):
    workers = status_report(cluster.target).status.workers
    return [[w.task for w in workers if w.host == ip] for ip in (NEAR_IP, FAR_IP)]


def test_importing_zrt_does_not_import_ray():
    code = "import sys, zrt.cli.main; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({}, zrt.errors.FailedPreconditionError),
        ({"placement_strategy": "scatter"}, zrt.errors.InvalidArgumentError),
        ({"resources_per_worker": {"GPU": -1}}, zrt.errors.InvalidArgumentError),
        ({"resources_per_worker": {"CPU": 0}}, zrt.errors.InvalidArgumentError),
        ({"address": "ray://head:10001"}, zrt.errors.InvalidArgumentError),
        ({"timeout": -1}, zrt.errors.InvalidArgumentError),
    ],
)
def test_a_missing_ray_and_bad_arguments_are_refused(monkeypatch, options, error):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(error, match=next(iter(options), "not installed")):
        zrt.RayCluster(1, **options)


@on_two_hosts
def test_what_ray_cannot_give_is_an_error(hosts):
    with pytest.raises(zrt.errors.ResourceExhaustedError, match="'GPU': 4"):
        zrt.RayCluster(1, resources_per_worker={"GPU": 5}, timeout=12)
    with (
        mock.patch.dict(os.environ, RAY_AUTH_TOKEN="another"),
        pytest.raises(zrt.errors.UnavailableError, match="token"),
    ):
        zrt.RayCluster(1, timeout=30)
    with socket.socket() as silent:
        silent.bind((NEAR_IP, 0))
        address = f"{NEAR_IP}:{silent.getsockname()[1]}"
        with pytest.raises(zrt.errors.UnavailableError, match="Cannot join Ray"):
            zrt.RayCluster(1, address=address)
        silent.listen()
        with pytest.raises(zrt.errors.OpError, match=r"(within|after) \d s"):
            zrt.RayCluster(1, address=address, timeout=3)


@on_two_hosts
def test_each_edge_takes_its_route_and_a_tensor_crosses_once(hosts):
    size = 16 * MIB
    with zrt.RayCluster(4, **SPREAD | {"resources_per_worker": {"CPU": 0.5}}) as cluster:
        near, far = tasks_by_host(cluster)
        assert [task for task, pid in cluster.pids.items() if hosts.is_far(pid)] == far
        with zrt.Graph().as_default() as graph:
            x, index = zrt.placeholder(np.uint8), zrt.placeholder(np.int32, [])
            with zrt.device(near[0]):
                computed = x + 1
            sources = computed, x, zrt.constant(np.full(size, 3, np.uint8))
            readers = [[] for _ in sources]
            for task in (near[1], *far):
                with zrt.device(task):
                    for source, found in zip(sources, readers, strict=True):
                        found.append(np.take(source, index))
        feeds = {x: np.ones(size, np.uint8), index: 5}
        with zrt.Session(cluster.target, graph) as session:
            for fetches, expected in zip(readers, (2, 1, 3), strict=True):
                before = hosts.bytes_crossed()
                assert session.run(fetches, feeds) == [expected] * 3
                assert size < hosts.bytes_crossed() - before < 1.5 * size
            stats = traced(session, readers[0], feeds)[1]
        routes = {sent.to: sent.route for sent in transfers(stats) if sent.bytes == size}
        assert routes == {near[0]: "shared memory", near[1]: "shared memory", ", ".join(far): "tcp"}

        keys = json.loads(Path(cluster.target.removeprefix("ipc://"), "access.json").read_text())
        secret = keys["keys"]["client_secret"]
        files = Path(tempfile.gettempdir()).glob("zrt-sockets-*/access.json")
        assert len({json.loads(file.read_text())["keys"]["server_public"] for file in files}) == 2
        logs = Path(tempfile.gettempdir(), "ray/session_latest/logs").rglob("*.*")
        shown = [log.read_text(errors="replace") for log in logs if log.is_file()]
        assert shown
        shown += [" ".join(process.info["cmdline"]) for process in processes(".")]
        assert not any(secret in text for text in shown)


@on_two_hosts
def test_objects_and_errors_pass_between_the_functions_of_both_hosts(hosts):
    class Reading:
        def __init__(self, size):
            self.values = np.ma.masked_less(np.arange(size) + offsets[-1], 10)

    def bump(reading):
        reading.values += 1
        return reading

    offsets = np.arange(MIB) % 2
    with zrt.RayCluster(2, **SPREAD) as cluster, zrt.Graph().as_default() as graph:
        near, far = tasks_by_host(cluster)
        size = zrt.placeholder(zrt.Object)
        with zrt.device(far[0]):
            made = zrt.py_func(Reading, [size])
        with zrt.device(near[0]):
            bumped = zrt.py_func(bump, [made])
        spread = zrt.py_func(lambda reading: (bump(reading), os.getpid()), [bumped], replicas=2)
        with zrt.Session(cluster.target, graph) as session:
            run = session.make_callable(spread, [size])
            error, *results = run.map(["text", *[MIB] * 4], return_exceptions=True)
            assert {hosts.is_far(pid) for _, pid in results} == {False, True}
    assert isinstance(error, TypeError)
    for reading, _ in results:
        assert type(reading) is Reading
        assert (reading.values.min(), reading.values.count()) == (12, MIB - 9)


@pytest.mark.skipif(not CASES.is_dir(), reason="no conformance cases beside the checkout")
@pytest.mark.timeout(300)
@on_two_hosts
def test_conformance_programs_pass_scattered_over_both_hosts(hosts):
    def cluster_on_ray(workers):
        cluster = zrt.RayCluster(workers, **SPREAD)
        assert all(tasks_by_host(cluster))
        return cluster

    sys.path.append(str(CASES))
    files = [f"{CASES}/programs/{name}.jsonl" for name in ("numeric", "state", "loops")]
    with (
        mock.patch.object(zrt, "LocalCluster", cluster_on_ray),
        mock.patch.object(sys, "argv", ["run.py", *files, "--scatter", "3"]),
    ):
        assert importlib.import_module("run").main() == 0


def run_as_a_job(folder):
    import ray

    def read():
        return int(os.environ["FROM_JOB"]) + importlib.import_module("shipped").NUMBER

    # This is how Ray's job manager passes a job its settings.
    job = {"runtime_env": {"env_vars": {"FROM_JOB": "40"}}, "metadata": {}}
    os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps(job)
    own = {"working_dir": folder, "worker_process_setup_hook": lambda: None}
    ray.init(RAY_ADDRESS, runtime_env=own)
    with zrt.Graph().as_default() as graph, zrt.RayCluster(2, **SPREAD) as cluster:
        reads = []
        for number in range(2):
            with zrt.device(f"/task:{number}"):
                reads.append(zrt.py_func(read, [], np.int64))
        with zrt.Session(cluster.target, graph) as session:
            assert session.run(reads) == [42, 42]


@on_two_hosts
def test_the_workers_get_the_runtime_environment_of_the_job(hosts):
    folder = tempfile.mkdtemp()
    Path(folder, "shipped.py").write_text("NUMBER = 2")
    code = f"import {__name__} as tests; tests.run_as_a_job({folder!r})"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


@on_two_hosts
def test_the_manual_runs(hosts):
    page = (ROOT / "docs/ray.md").read_text()
    (block,) = re.findall(r"^```py\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    exec(block, {})


@on_two_hosts
def test_a_cluster_served_from_ray_takes_tcp_clients_and_ends_with_its_server(hosts):
    listen = ["--listen", f"tcp://{NEAR_IP}:0", "--connection-file", f"{tempfile.mkdtemp()}/file"]
    command = [sys.executable, "-m", "zrt", "serve", "--ray", RAY_ADDRESS, *listen]
    with zrt.Graph().as_default() as graph:
        x = zrt.placeholder(np.int32)
        with zrt.device("/task:0"):
            first = x + 1
        with zrt.device("/task:1"):
            second = x + first
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with zrt.Session(server.stdout.readline().strip(), graph) as session:
                results = session.run([first, second], {x: np.full(MIB, 3)})
        finally:
            server.kill()
    assert [set(result.tolist()) for result in results] == [{4}, {7}]


@on_two_hosts
def test_the_values_of_futures_go_from_host_to_host_and_are_freed(hosts):
    def kept():
        return sum(load.resources for load in status_report(cluster.target).loads.values())

    size = 16 * MIB
    with zrt.RayCluster(2, **SPREAD) as cluster, zrt.Executor(target=cluster.target) as executor:
        near, far = (executor.options(device=tasks[0]) for tasks in tasks_by_host(cluster))
        assert hosts.is_far(far.submit(os.getpid).result())
        assert not hosts.is_far(near.submit(os.getpid).result())
        before = hosts.bytes_crossed()
        ones = far.submit(np.ones, size, np.uint8)
        twos = executor.submit(np.add, ones, ones)  # it starts near its input
        assert executor.submit(np.max, twos).result() == 2
        assert hosts.bytes_crossed() - before < MIB and kept() == 2
        threes = near.submit(np.add, twos, 1)
        assert far.submit(np.min, threes).result() == 3
        assert 2 * size < hosts.bytes_crossed() - before < 2.5 * size
        del ones, twos
        eventually(lambda: kept() == 0)


@on_two_hosts
def test_nested_tasks_actors_generators_spilling_and_gpus_work_between_hosts(hosts):
    resources = {"CPU": 0.25, "GPU": 2}
    with zrt.RayCluster(2, **SPREAD | {"resources_per_worker": resources}) as cluster:
        assert all(tasks_by_host(cluster))
        for check in CHECKS:
            check(cluster.target)


@on_two_hosts
def test_a_dask_shuffle_through_the_disk_stays_on_one_host(hosts):
    from dask import bag, dataframe

    def where(part):
        time.sleep(0.05)
        return [os.readlink("/proc/self/ns/net")]

    words = bag.from_sequence("abcd" * 8, npartitions=8)
    frame = dataframe.from_dict({"word": list("abcd" * 8)}, npartitions=8)
    with zrt.RayCluster(2, **SPREAD) as cluster, zrt.Executor(target=cluster.target) as executor:
        for job, count in (words, 2), (words.groupby(str), 1), (frame.shuffle("word").to_bag(), 1):
            for scheduler in executor.dask_get, executor:
                assert len(set(job.map_partitions(where).compute(scheduler=scheduler))) == count


class Training:
    """Gradient descent with a variable on each host, and a step that can be held up for good."""

    def __init__(self, cluster):
        (near,), (self.far,) = tasks_by_host(cluster)
        with zrt.Graph().as_default() as graph:
            self.x = zrt.placeholder(np.float64, [3])
            with zrt.device(near):
                bias = zrt.Variable(np.zeros(3), name="bias")
            with zrt.device(self.far):
                weights = zrt.Variable(np.ones(3), name="weights")
                self.stuck = zrt.py_func(time.sleep, [zrt.constant(600)], np.float64)
            error = weights * self.x + bias - 5
            self.update = [weights.assign_sub(0.1 * error * self.x), bias.assign_sub(0.1 * error)]
            self.state = [weights, bias]
            self.initialise = zrt.global_variables_initializer()
        self.target = cluster.target
        self.session = zrt.Session(cluster.target, graph)
        self.checkpoint = f"{tempfile.mkdtemp()}/model"
        self.session.run(self.initialise)
        self.train(range(5))
        self.session.save(self.checkpoint)
        self.final = self.train(range(5, 10))

    def train(self, steps):
        for step in steps:
            self.session.run(self.update, {self.x: np.random.default_rng(step).random(3)})
        return self.session.run(self.state)

    def is_in_a_call(self):
        loads = status_report(self.target).loads.values()
        return any(one.busy for load in loads for one in load.interpreters)

    def fail_in_a_step(self, harm):
        step = self.session.submit(self.stuck)
        eventually(self.is_in_a_call)
        harm()
        with pytest.raises(zrt.errors.UnavailableError, match=f"{self.far} on {FAR_IP}"):
            step.result(timeout=60)

    def resume(self):
        with pytest.raises(zrt.errors.FailedPreconditionError, match="was lost with its worker"):
            self.session.run(self.state)
        self.session.restore(self.checkpoint)
        assert np.array_equal(self.train(range(5, 10)), self.final)


@pytest.mark.timeout(300)
@on_two_hosts
def test_training_resumes_after_a_killed_worker_a_cut_link_and_a_killed_node(hosts):
    """It leaves only one node, so it comes last."""
    with zrt.RayCluster(2, **SPREAD) as cluster:
        training = Training(cluster)
        with contextlib.closing(training.session):
            training.fail_in_a_step(lambda: os.kill(cluster.pids[training.far], signal.SIGKILL))
            training.resume()

            try:
                training.fail_in_a_step(lambda: hosts.set_link("down"))
            finally:
                hosts.set_link("up")
            training.resume()

            training.fail_in_a_step(hosts.kill_far)
            training.resume()
            assert tasks_by_host(cluster)[1] == []
