"""The entry point of a host's gateway process.

It makes its own keys, so no secret is ever passed to it, and writes the folder's access file.
"""

from __future__ import annotations

import os
import socket
import sys
from pathlib import Path

import msgspec

from zrt.calls.launch.child import Child, announce_ready
from zrt.calls.launch.folder import ACCESS_FILE, LOCAL_HOST
from zrt.cluster.supervisor import ProcessSpec, exit_on_thread_errors, refuse_to_start
from zrt.connection.access import Access
from zrt.framework.errors import OpError
from zrt.transport.endpoint import Address, Endpoint, host_of
from zrt.transport.tcp.gateway import Gateway, peer_name
from zrt.transport.tcp.network import Keys, Network, join_url, split_url

REGISTRY_INBOX = "hosts"
# ZeroMQ allocates several buffers for each chunk. By default glibc would map and unmap them all.
HEAP_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}


class GatewayArguments(msgspec.Struct, frozen=True):
    folder: str
    client_public: str | None  # the cluster's, unless this gateway is its first
    listen: str | None  # for clients
    ip: str | None  # at which the cluster's other hosts reach this one, if there are any
    registry: Address | None  # who keeps the list of hosts, unless that is on this one


class Joined(msgspec.Struct, tag=True):
    host: str


class Lost(msgspec.Struct, tag=True):
    host: str
    reporter: str
    reason: str


def gateway(
    *,
    client_public: str | None = None,
    listen: str | None = None,
    ip: str | None = None,
    registry: Address | None = None,
) -> ProcessSpec:
    def spawn(folder: Path) -> Child:
        arguments = GatewayArguments(str(folder), client_public, listen, ip, registry)
        environment = {**HEAP_SETTINGS, **os.environ, "OMP_NUM_THREADS": "1"}
        return Child(__name__, msgspec.json.encode(arguments), environment=environment)

    return ProcessSpec("gateway", spawn)


def main(encoded: bytes) -> None:
    arguments = msgspec.json.decode(encoded, type=GatewayArguments)
    exit_on_thread_errors()
    keys = Keys.generate()
    if arguments.client_public is not None:
        keys = Keys(keys.server_public, arguments.client_public, None, keys.server_secret)
    network, folder = Network(keys), Path(arguments.folder)
    host, url = LOCAL_HOST, ""
    try:
        if arguments.ip:
            url = _listen(network, join_url(arguments.ip, 0))
            host = peer_name(url, keys.server_public)
        if arguments.listen:
            url = _listen(network, arguments.listen)
    except OpError as error:
        refuse_to_start(folder, error)
    endpoint = Endpoint(folder, host)
    registry = arguments.registry or endpoint.address_of(REGISTRY_INBOX)

    def report(lost: str, error: OpError) -> None:
        if lost == host_of(registry):
            sys.exit(f"The master's host cannot be reached: {error.message}.")
        endpoint.send(registry, Lost(lost, host, error.message))

    relay = Gateway(endpoint, network, report, lambda: endpoint.send(registry, Joined(host)))
    Access(url, host, keys).write(folder / ACCESS_FILE)
    announce_ready()
    relay.run()


def _listen(network: Network, url: str) -> str:
    """Gives the url that others dial."""
    name = split_url(url)[0]
    is_wildcard = name in ("0.0.0.0", "::")
    return join_url(socket.gethostname() if is_wildcard else name, network.listen(url))
