"""Time a large tensor between two hosts, and the costs of small messages.

    python -m tools.bench_hosts [--mib 1024] [--repeats 5]

The hosts are two network namespaces of this machine, so the wire is free and encryption is the
limit. It needs Ray, and memory for about four copies of the tensor.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import psutil
import zmq

import zrt
from tools.two_hosts import FAR_IP, NEAR_IP, RAY_ADDRESS, TwoHosts, sandboxed, why_not
from zrt.cluster.gateway_main import HEAP_SETTINGS
from zrt.connection.status import status_report

STREAM_PIECES = 64 << 10, 256 << 10, 1 << 20
ZRT = "zrt, worker to worker"
SMALL_STEPS = 2000
PLANS = 100
IDLE_SECONDS = 10

Work = Callable[[], object]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


def cpu_seconds(processes: list[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with contextlib.suppress(OSError):
            total += time.clock_gettime(~process.pid << 3 | 2)  # Linux's clock of that process
    return total


def cost_of(work: Work, processes: list[psutil.Process], times: int = 1) -> Cost:
    cpu, start = cpu_seconds(processes), time.perf_counter()
    for _ in range(times):
        work()
    return Cost((time.perf_counter() - start) / times, (cpu_seconds(processes) - cpu) / times)


def median_costs(
    works: dict[str, Work], repeats: int, prepare: Work = lambda: None
) -> dict[str, Cost]:
    """The works take turns, so that the machine's drift touches them alike."""
    costs: dict[str, list[Cost]] = {name: [] for name in works}
    for _ in range(1 + repeats):  # The first warms the memory up.
        for name, work in works.items():
            prepare()
            costs[name].append(cost_of(work, list(psutil.process_iter())))
    return {
        name: Cost(*map(statistics.median, zip(*samples[1:], strict=True)))
        for name, samples in costs.items()
    }


def send_stream(size: int) -> None:
    """On the far host: send the array in pieces of the size that is asked for."""
    data = np.ones(size, np.uint8)
    sender = zmq.Context().socket(zmq.PAIR)
    public, sender.curve_secretkey = zmq.curve_keypair()
    sender.curve_server, sender.sndhwm = True, 0
    print(sender.bind_to_random_port(f"tcp://{FAR_IP}"), public.decode(), flush=True)
    while piece := int(sender.recv()):
        for start in range(0, size, piece):
            sender.send(data[start : start + piece], copy=False)


@contextlib.contextmanager
def raw_streams(hosts: TwoHosts, size: int) -> Iterator[dict[str, Work]]:
    code = f"from tools.bench_hosts import send_stream; send_stream({size})"
    command = [*hosts.on_far, sys.executable, "-c", code]
    data = np.ones(size, np.uint8)
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as far,
        zmq.Context() as context,
        context.socket(zmq.PAIR) as receiver,
    ):
        port, receiver.curve_serverkey = far.stdout.readline().split()
        receiver.curve_publickey, receiver.curve_secretkey = zmq.curve_keypair()
        receiver.connect(f"tcp://{FAR_IP}:{int(port)}")

        def fetch(piece: int) -> None:
            receiver.send(b"%d" % piece)
            for start in range(0, size, piece):
                data[start : start + piece] = receiver.recv(copy=False).buffer

        yield {
            f"ZeroMQ with CURVE, raw, at its best ({piece >> 10} KiB frames)": partial(fetch, piece)
            for piece in STREAM_PIECES
        }
        receiver.send(b"0")


def time_object_store(size: int, repeats: int) -> dict[str, Cost]:
    import ray

    make = ray.remote(resources={f"node:{FAR_IP}": 0.01})(lambda: np.ones(size, np.uint8))
    made = []

    def prepare() -> None:
        made.clear()
        made.append(make.remote())
        ray.wait(made, fetch_local=False)

    with ray.init(RAY_ADDRESS, logging_level="error"):
        fetch = {"Ray's object store, not encrypted": lambda: ray.get(made[0])[-1]}
        return median_costs(fetch, repeats, prepare)


@contextlib.contextmanager
def two_workers() -> Iterator[tuple[zrt.RayCluster, str, str]]:
    with zrt.RayCluster(2, address=RAY_ADDRESS, placement_strategy="spread") as cluster:
        tasks = {
            worker.host: worker.task for worker in status_report(cluster.target).status.workers
        }
        yield cluster, tasks[NEAR_IP], tasks[FAR_IP]


@contextlib.contextmanager
def zrt_transfer(target: str, near: str, far: str, size: int) -> Iterator[Work]:
    with zrt.Graph().as_default() as graph:
        with zrt.device(far):
            ones = zrt.py_func(lambda: np.ones(size, np.uint8), [], np.uint8)
            data = zrt.Variable(ones)
            sent = zrt.raw_ops.Identity(input=data)
        with zrt.device(near):
            last = zrt.py_func(lambda array: array[-1], [sent], np.uint8)
    with zrt.Session(target, graph) as session:
        session.run(data.initializer)
        yield lambda: session.run(last)
    zrt.Session.reset(target)


def small_costs(cluster: zrt.RayCluster, near: str, far: str) -> dict[str, str]:
    with zrt.Graph().as_default() as graph:
        x = zrt.placeholder(np.float32, [])
        sums = {}
        for task in (near, far):
            with zrt.device(task):
                sums[task] = [x + number for number in range(1, PLANS + 2)]
    everyone = psutil.process_iter(["cmdline"])
    gateways = [p for p in everyone if "zrt.cluster.gateway_main" in (p.info["cmdline"] or ())]
    master, client = [psutil.Process(cluster.pids["master"])], [psutil.Process()]
    with zrt.Session(cluster.target, graph) as session:
        steps = {task: session.make_callable(sums[task].pop(), [x]) for task in sums}
        here = cost_of(lambda: steps[near](1), [], SMALL_STEPS)
        there = cost_of(lambda: steps[far](1), gateways, SMALL_STEPS)
        # With many in flight the client does not spin while it waits, so this is its real work.
        batch = cost_of(lambda: list(steps[far].map([1] * SMALL_STEPS)), client)
        plan = cost_of(lambda: session.make_callable(sums[far].pop(), [x]), master, PLANS)
    idle = cost_of(lambda: time.sleep(IDLE_SECONDS), gateways)
    passes = 2 * len(gateways)  # The step's two messages each pass both gateways.
    seconds = {
        "A scalar step on the client's host": here.seconds,
        "A scalar step on the other host": there.seconds,
        "A gateway's CPU for a small message": there.cpu_seconds / passes,
        "The client's CPU for a step": batch.cpu_seconds / SMALL_STEPS,
        "The master's CPU for a plan of one small share": plan.cpu_seconds,
        "A gateway's CPU for an idle second, with one link": idle.cpu_seconds
        / (idle.seconds * len(gateways)),
    }
    return {name: f"{1e6 * value:,.0f} µs" for name, value in seconds.items()}


def measure(mib: int, repeats: int) -> None:
    size = mib << 20
    hosts = TwoHosts(cpus=1, object_store_bytes=size * 5 // 4 + (100 << 20))
    with two_workers() as (cluster, near, far):
        with (
            raw_streams(hosts, size) as streams,
            zrt_transfer(cluster.target, near, far, size) as transfer,
        ):
            costs = median_costs(streams | {ZRT: transfer}, repeats)
        small = small_costs(cluster, near, far)
    best = min(streams, key=costs.__getitem__)
    stream = costs[best]
    costs = {best: stream, ZRT: costs[ZRT]} | time_object_store(size, repeats)
    print(f"| {mib:,} MiB between two hosts | Time | CPU time | Time over the raw stream's |")
    print("|---|---|---|---|")
    for name, cost in costs.items():
        ratio = cost.seconds / stream.seconds
        print(f"| {name} | {cost.seconds:.2f} s | {cost.cpu_seconds:.2f} s | {ratio:.2f} |")
    print("\n| Small messages | Cost |\n|---|---|")
    for name, value in small.items():
        print(f"| {name} | {value} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--mib", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if reason := why_not():
        sys.exit(f"Cannot run: {reason}.")
    os.environ.update(HEAP_SETTINGS)  # The raw stream gets what a gateway gets.
    code = f"from tools.bench_hosts import measure; measure({options.mib}, {options.repeats})"
    with sandboxed("-c", code) as process:
        sys.exit(process.wait())


if __name__ == "__main__":
    main()
