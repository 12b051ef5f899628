"""Starting and watching the hosts and workers that Ray runs for the master.

When a link between two hosts ends, messages may be missing. So one of the two is shut down with all
its workers, whose steps then fail. If its node still lives, it comes back as a new host.
"""

from __future__ import annotations

import dataclasses
import threading
import time
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError

from zrt.cluster.gateway_main import REGISTRY_INBOX, Joined, Lost
from zrt.cluster.ray.actors import HostActor, WorkerActor, start_in_bundle, start_on_node
from zrt.cluster.ray.cluster import RayRequest
from zrt.cluster.worker_main import WorkerArguments
from zrt.transport.endpoint import Endpoint, Inbox, host_of
from zrt.transport.remote import GATEWAY_INBOX

_STOP_SECONDS = 1.0


@dataclasses.dataclass(eq=False)
class Host:
    node: str
    actor: Any = None  # None for the master's own
    folder: str = ""
    name: str = ""
    loss: str | None = None
    workers: set[RayWorker] = dataclasses.field(default_factory=set)
    ended: threading.Event = dataclasses.field(default_factory=threading.Event)


class Hosts:
    def __init__(self, endpoint: Endpoint, folder: str, client_public: str) -> None:
        inbox = endpoint.inbox(REGISTRY_INBOX, Joined | Lost)
        self._address = inbox.address
        self._endpoint = endpoint
        self._client_public = client_public
        self._changed = threading.Condition()
        self._master_host = Host(
            ray.get_runtime_context().get_node_id(), None, folder, host_of(inbox.address)
        )
        self._by_node = {self._master_host.node: self._master_host}
        self._joined = {self._master_host.name}
        _in_background(self._listen, inbox)

    def host_for(self, worker: RayWorker, node: str) -> Host:
        """The node's host, once it has a link to this one or is lost."""
        with self._changed:
            if (host := self._by_node.get(node)) is None:
                host = self._by_node[node] = Host(node, start_on_node(HostActor, node))
                _in_background(self._run_host, host)
            host.workers = {other for other in host.workers if not other.wait(0)} | {worker}
            self._changed.wait_for(lambda: host.name in self._joined or host.loss)
        return host

    def close(self) -> None:
        others = [host for host in list(self._by_node.values()) if host is not self._master_host]
        for host in others:
            self._lose(host, "the cluster was closed.")
        limit = time.monotonic() + _STOP_SECONDS
        for host in others:
            host.ended.wait(max(limit - time.monotonic(), 0))

    def _run_host(self, host: Host) -> None:
        try:
            place = ray.get(host.actor.start.remote(self._client_public, self._address))
            with self._changed:
                host.folder, host.name = place
                self._changed.notify_all()
            # This makes the gateway here dial it, which gives it the secret to dial others with.
            self._endpoint.watch(f"{host.name}/{GATEWAY_INBOX}", lambda: None)
            cause = ray.get(host.actor.wait.remote())
        except RayError as error:
            cause = _explain(error)
        self._lose(host, cause)
        ray.kill(host.actor)
        host.ended.set()

    def _listen(self, inbox: Inbox) -> None:
        while envelope := inbox.receive():
            message = envelope.message
            with self._changed:
                if isinstance(message, Joined):
                    self._joined.add(message.host)
                    self._changed.notify_all()
                    continue
                by_name = {host.name: host for host in self._by_node.values()}
            if message.reporter in by_name and message.host in by_name:
                self._lose(by_name[message.host], f"{message.reason}.")

    def _lose(self, host: Host, cause: str) -> None:
        with self._changed:
            if host.loss is not None:
                return
            host.loss = cause
            del self._by_node[host.node]
            self._joined.discard(host.name)
            self._changed.notify_all()
        for worker in host.workers:
            worker.end(f"was lost with its host: {cause}")
        host.actor.stop.remote()


class RayWorker:
    """A `Process` of the `WorkerSet`. It has no address until Ray has found it a node."""

    def __init__(
        self, hosts: Hosts, request: RayRequest, group: Any, bundle: int, task: str, inbox: str
    ) -> None:
        self.address = f"unplaced/{inbox}"
        self.host = "no node yet"
        self.pid = 0
        self._hosts = hosts
        self._options = request.options
        self._task = task
        self._inbox = inbox
        self._actor = start_in_bundle(WorkerActor, group, bundle, request.resources)
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self._on_exit: Callable[[str], None] = lambda _: None
        self.on_gpus: Callable[[tuple[int, ...]], None] = lambda _: None  # before it is ready

    def follow(self, on_ready: Callable[[], None], on_exit: Callable[[str], None]) -> None:
        self._on_exit = on_exit
        _in_background(self._run, on_ready)

    def kill(self) -> None:
        self.end("was killed.")

    def wait(self, timeout: float) -> bool:
        return self._ended.wait(timeout)

    def end(self, cause: str) -> None:
        with self._lock:
            if self._ended.is_set():
                return
            self._ended.set()
            self._on_exit(cause)
        _in_background(ray.kill, self._actor)  # It waits for Ray's head, which may be cut off.

    def _run(self, on_ready: Callable[[], None]) -> None:
        actor, options = self._actor, self._options
        try:
            node, self.host = ray.get(actor.locate.remote())
            host = self._hosts.host_for(self, node)
            with self._lock:
                if host.loss is not None or self._ended.is_set():
                    return
                self.address = f"{host.name}/{self._inbox}"
            limits = options.threads, options.memory_limit
            arguments = WorkerArguments(host.folder, host.name, self._inbox, self._task, *limits)
            if options.gpus:
                self.on_gpus(ray.get(actor.gpus.remote(options.gpus)))
            self.pid = ray.get(actor.start.remote(arguments, options))
            with self._lock:
                if not self._ended.is_set():
                    on_ready()
            self.end(ray.get(actor.wait.remote()))
        except RayError as error:
            self.end(f"was lost: {_explain(error)}")


def _explain(error: RayError) -> str:
    return str(getattr(error, "cause", None) or error)


def _in_background(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, name="zrt-ray", daemon=True).start()
