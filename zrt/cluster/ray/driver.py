"""The driver of a cluster on Ray. It owns the actors and the placement group, which end with it.

The master's actor and the first gateway are on this node, in the owner's socket folder.
"""

from __future__ import annotations

import contextlib
import logging
import queue
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import Any

import msgspec
import ray
from ray.exceptions import GetTimeoutError, RayError

from zrt.calls.launch.child import announce_ready
from zrt.calls.launch.folder import ACCESS_FILE
from zrt.cluster.gateway_main import gateway
from zrt.cluster.ray.actors import start_on_node
from zrt.cluster.ray.cluster import RayRequest
from zrt.cluster.ray.launcher import Hosts, RayWorker
from zrt.cluster.supervisor import Supervisor, refuse_to_start
from zrt.connection.access import read_access
from zrt.framework import errors
from zrt.master.service import Master
from zrt.master.worker_set import WorkerSet
from zrt.protocol import messages
from zrt.transport.endpoint import Endpoint
from zrt.transport.tcp.network import split_url

_STOP_SECONDS = 2.5


class MasterActor:
    def __init__(self) -> None:
        self._outcome: queue.SimpleQueue[errors.OpError | None] = queue.SimpleQueue()
        self._endpoint: Endpoint | None = None

    def serve(self, request: RayRequest, group: Any) -> None:
        folder = Path(request.folder)
        access = read_access(folder / ACCESS_FILE)
        self._endpoint = endpoint = Endpoint(folder, access.host)
        hosts = Hosts(endpoint, request.folder, access.keys.client_public)
        bundles: dict[str, int] = {}

        def launch(task: str, inbox: str) -> RayWorker:
            bundle = bundles.setdefault(task, len(bundles))
            worker = RayWorker(hosts, request, group, bundle, task, inbox)
            worker.on_gpus = lambda gpus: setattr(worker_set.workers[task], "gpus", gpus)
            return worker

        try:
            worker_set = WorkerSet(request.options.layout(), launch, queued=True)
            with contextlib.suppress(SystemExit):
                Master(endpoint, worker_set).serve(lambda: self._outcome.put(None))
        except errors.OpError as error:
            self._outcome.put(error)
        finally:
            hosts.close()

    def started(self) -> errors.OpError | None:
        return self._outcome.get()

    def stop(self) -> None:
        if self._endpoint is not None:
            self._endpoint.send(self._endpoint.address_of(messages.MASTER_INBOX), messages.Stop())


def main(encoded: bytes) -> None:
    request = msgspec.json.decode(encoded, type=RayRequest)
    ended: queue.SimpleQueue[str] = queue.SimpleQueue()
    try:
        with contextlib.ExitStack() as stack:
            _join(request)
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
            _start(request, stack, ended)
            announce_ready()
            sys.exit(ended.get())
    except errors.OpError as error:
        refuse_to_start(Path(request.folder), error)


def _join(request: RayRequest) -> None:
    """Ray would try an address that does not answer for minutes, and cannot be interrupted."""
    address, deadline = request.address, request.deadline
    refusal = [Path(request.folder), deadline.missed(f"Ray at {address}")] if deadline.at else []
    timer = threading.Timer(deadline.remaining() or 0, refuse_to_start, refusal)
    if refusal:
        timer.start()
    try:
        if address != "auto":
            socket.create_connection(_host_and_port(address)).close()
        ray.init(address, runtime_env=request.runtime_env or None, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        raise errors.UnavailableError(
            f"Cannot join Ray at {address!r}: {error}\nStart it with `ray start --head`, and run "
            "this on one of its nodes."
        ) from None
    finally:
        timer.cancel()


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        return split_url(f"tcp://{address}")
    except errors.InvalidArgumentError:
        raise errors.InvalidArgumentError(f"{address!r} is not HOST:PORT or 'auto'.") from None


def _start(request: RayRequest, stack: contextlib.ExitStack, ended: queue.SimpleQueue[str]) -> None:
    group = _reserve(request, stack)
    spec = gateway(listen=request.listen, ip=ray.util.get_node_ip_address())
    folder = Path(request.folder)
    Supervisor(lambda name, cause: ended.put(f"The {name} {cause}"), folder).start(spec)
    master = start_on_node(MasterActor, ray.get_runtime_context().get_node_id())
    stack.callback(ray.kill, master)
    serving = master.serve.remote(request, group)
    stack.callback(ray.wait, [serving], timeout=_STOP_SECONDS)
    stack.callback(master.stop.remote)
    serving.future().add_done_callback(
        lambda done: ended.put(f"The master has ended. {done.exception() or ''}")
    )
    try:
        failure = ray.get(master.started.remote(), timeout=request.deadline.remaining())
    except GetTimeoutError:
        raise request.deadline.missed("the workers that Ray is starting") from None
    except RayError as error:
        raise errors.UnavailableError(f"Ray could not start the master: {error}") from None
    if failure is not None:
        raise failure


def _reserve(request: RayRequest, stack: contextlib.ExitStack) -> Any:
    workers = sum(request.options.jobs.values())
    try:
        group = ray.util.placement_group([request.resources] * workers, request.strategy.upper())
    except ValueError as error:
        raise errors.InvalidArgumentError(f"Ray refuses resources_per_worker: {error}") from None
    stack.callback(ray.util.remove_placement_group, group)
    # Too few nodes are no reason to stop early: Ray's autoscaler may be adding some.
    while not group.wait(1 if (left := request.deadline.remaining()) is None else min(left, 1)):
        if request.deadline.remaining() == 0:
            free = ray.available_resources()
            raise errors.ResourceExhaustedError(
                f"Ray found no room in {request.deadline.timeout:g} s for {workers} workers with "
                f"{request.resources} each. Its nodes have "
                f"{ {name: free.get(name, 0.0) for name in request.resources} } free in all."
            )
    return group
