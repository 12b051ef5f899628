"""From a target string to an endpoint that reaches that cluster."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from zrt.calls.launch.folder import LOCAL_HOST, SocketFolder, check_version
from zrt.connection.access import Access, read_access, read_host
from zrt.formats.files import as_path
from zrt.framework import errors, interrupts
from zrt.protocol.messages import MASTER_INBOX
from zrt.transport import socket_limits
from zrt.transport.endpoint import Endpoint
from zrt.transport.tcp.gateway import Gateway, guest_name
from zrt.transport.tcp.network import Keys, Network


class Route:
    """To a cluster on this host."""

    access: Access | None = None  # of a route over TCP

    def __init__(self, target: str, endpoint: Endpoint, master_host: str) -> None:
        self.endpoint = endpoint
        self.master = f"{master_host}/{MASTER_INBOX}"
        self._target = target

    def why_gone(self) -> errors.OpError:
        """The error for everyone who waits, once the master is out of reach."""
        return errors.UnavailableError(f"The master at {self._target} has stopped or is gone.")

    def was_paused(self) -> bool:
        """Whether this process has been suspended, so that its link may be gone unnoticed."""
        return False

    def forget_pause(self) -> None:
        pass

    def close(self) -> None:
        self.endpoint.close()


class _TcpRoute(Route):
    """This process is a host of its own, with a gateway on a thread."""

    def __init__(self, target: str, access: Access, advice: str) -> None:
        self.access = access
        self._url = access.url
        self._advice = advice
        self._loss: errors.OpError | None = None
        with contextlib.ExitStack() as undo:
            folder = SocketFolder()
            undo.callback(folder.remove)
            super().__init__(target, Endpoint(folder.path, guest_name(access.host)), access.host)
            undo.callback(self.endpoint.close)
            self._network = network = Network(access.keys)
            undo.callback(network.close)
            self._gateway = Gateway(self.endpoint, network, self._on_lost)
            self._gateway.dial(access.host, access.url, access.keys.server_public)
            self._thread = interrupts.start_thread("zrt-gateway", self._gateway.run)
            self._undo = undo.pop_all()

    def _on_lost(self, _: str, error: errors.OpError) -> None:
        self._loss = error

    def why_gone(self) -> errors.OpError:
        if (loss := self._loss) is None:
            return super().why_gone()
        advice = self._advice if isinstance(loss, errors.UnauthenticatedError) else ""
        return type(loss)(f"Cannot reach the master at {self._url}: {loss.message}.{advice}")

    def was_paused(self) -> bool:
        return self._network.was_paused()

    def forget_pause(self) -> None:
        self._network.forget_pause()

    def close(self) -> None:
        self._gateway.stop()
        self._thread.join()
        self._undo.close()


def open_route(target: str, access: Access | None = None) -> Route:
    """Does not wait: if no master answers, a watch on it fires. `access` replaces the file."""
    socket_limits.require_descriptors(socket_limits.TO_START)
    scheme, _, place = target.partition("://")
    if place and scheme == "ipc":
        return _open_folder(target, Path(place))
    if place and scheme == "file":
        advice = " A server makes new keys at each start: fetch its connection file again."
        return _TcpRoute(target, access or read_access(as_path(place)), advice)
    if place and scheme in ("tcp", "grpc"):
        # Keys that no server has: the attempt only tells a refusal from nobody being there.
        advice = " An address alone gives no access: use the file:// target of `zrt serve`."
        return _TcpRoute(target, Access(f"tcp://{place}", LOCAL_HOST, Keys.generate()), advice)
    raise errors.InvalidArgumentError(
        f"{target!r} is not a zrt target. Use a cluster's `.target`, what `zrt serve` prints, "
        'or "" for a private cluster.'
    )


def _open_folder(target: str, folder: Path) -> Route:
    try:
        owner = (folder / MASTER_INBOX).stat().st_uid
    except PermissionError:
        owner = None
    except OSError:
        if socket_limits.is_listening(folder / MASTER_INBOX):
            raise socket_limits.sockets_removed(folder) from None
        raise errors.UnavailableError(f"No cluster is running at {target}.") from None
    if owner != os.geteuid():
        raise errors.PermissionDeniedError(f"The cluster at {target} belongs to another user.")
    check_version(folder)
    host = read_host(folder)
    return Route(target, Endpoint(folder, host), host)
