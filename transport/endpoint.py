"""One-way mailboxes between the processes of a cluster."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import secrets
import socket
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
import numpy as np
import zmq

from zrt.framework import errors, interrupts
from zrt.framework.dtypes import Array
from zrt.framework.failure import Failure
from zrt.transport import remote, wire
from zrt.transport.envelope import Envelope
from zrt.transport.inbox import Inbox
from zrt.transport.peer_watch import PeerWatcher
from zrt.transport.shm import memory, syscalls
from zrt.transport.shm.copying import copy_into
from zrt.transport.shm.memory import SHARED_FROM_BYTES

__all__ = ["Address", "Endpoint", "Envelope", "Inbox", "TransferStats", "host_of"]

Address: TypeAlias = str

_WATCH_SUFFIX = "~"
_MAX_SOCKET_PATH = 107
_LINGER_MILLISECONDS = 300
_MAX_SOCKETS = 16_384
_NO_WAIT = int(zmq.DONTWAIT)


def host_of(address: Address) -> str:
    return address.partition("/")[0]


class TransferStats(msgspec.Struct, frozen=True, gc=False):
    """How one tensor travelled."""

    nbytes: int
    route: Literal["inline", "shared memory", "tcp"]
    copies: int


class _Channel:
    """The sending end of one mailbox."""

    def __init__(self) -> None:
        self.shares_memory = False
        self.lock = threading.RLock()
        self.socket: zmq.Socket[bytes] | None = None

    def send(self, frame: bytes) -> bool:
        with self.lock:
            if self.socket is None:
                return False
            self.socket.send(frame, _NO_WAIT)
            return True

    def close(self, linger: int) -> None:
        with self.lock:
            pusher, self.socket = self.socket, None
            if pusher is not None:
                pusher.close(linger)


_REMOTE = _Channel()  # Stands for every inbox on another host.


class Endpoint:
    """A process's inboxes and its connections to others'. Any thread may use it."""

    def __init__(self, folder: Path, host: str = "local") -> None:
        self._folder = folder.absolute()
        self._prefix = f"{host}/"
        self._memory = memory.current()
        self._lock = threading.RLock()
        self._closing = threading.RLock()
        self._channels: dict[Address, _Channel] = {}
        self._inboxes: dict[str, Inbox] = {}
        self._name = secrets.token_hex(6)
        self._gateway = self.address_of(remote.GATEWAY_INBOX)
        self._remote_watches: remote.RemoteWatches | None = None
        self._closed = False
        self._inherited = False
        with _typed_errors():
            self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
            self._context.set(zmq.MAX_SOCKETS, _MAX_SOCKETS)
            self._peer_watcher = PeerWatcher()
        _endpoints.add(self)

    def address_of(self, name: str) -> Address:
        return self._prefix + name

    def is_local(self, address: Address) -> bool:
        return address.startswith(self._prefix)

    def inbox(self, name: str, message_type: Any) -> Inbox:
        """Open an inbox for a union of tagged structs. No name may be used twice in a folder."""
        address = self.address_of(name)
        path = self._path_of(address)
        decoder = wire.Decoder(message_type)
        self._refuse_if_inherited()
        with self._lock, _typed_errors(), contextlib.ExitStack() as undo:
            if self._closed:
                raise errors.FailedPreconditionError(
                    f"Cannot open {address}: the endpoint is closed."
                )
            puller = undo.enter_context(self._context.socket(zmq.PULL))
            puller.set(zmq.RCVHWM, 0)
            puller.set(zmq.BACKLOG, socket.SOMAXCONN)
            puller.set(zmq.MAXMSGSIZE, wire.MAX_FRAME_BYTES)
            self._peer_watcher.listen(path + _WATCH_SUFFIX, lambda: puller.bind(f"ipc://{path}"))
            inbox = Inbox(address, puller, decoder, functools.partial(self._forget_inbox, path))
            self._inboxes[path] = inbox
            undo.pop_all()
        return inbox

    def send(
        self,
        to: Address | Sequence[Address],
        message: msgspec.Struct | msgspec.Raw,
        tensors: Sequence[Array] = (),
        *,
        tag: Hashable = None,
        settle: bool = False,
        compress: bool = False,
    ) -> Sequence[TransferStats]:
        """Send without waiting. A message to an inbox that is not there is dropped.

        Arrays in an arena go with no copy; the others may be rewritten once this returns. `settle`
        also copies those of `shared_empty`. `tag` is for `cancel_sends`, `compress` for TCP.
        """
        known = self._channels
        if isinstance(to, str):
            channels = [known.get(to) or self._connect(to)]
        else:
            channels = [known.get(address) or self._connect(address) for address in to]
        if _REMOTE in channels:
            addresses = [to] if isinstance(to, str) else to
            return self._send_remote(addresses, message, tensors, tag, settle, compress)
        entries: list[wire.Entry] = []
        stats = []
        lent: list[Array] = []
        for tensor in tensors:
            size = tensor.nbytes
            if size >= SHARED_FROM_BYTES:
                live = [channel for channel in channels if channel.socket is not None]
                if not live:
                    return [TransferStats(tensor.nbytes, "inline", 0) for tensor in tensors]
                sharing = not tensor.dtype.hasobject and all(c.shares_memory for c in live)
                if sharing and (placed := self._place(tensor, settle)) is not None:
                    array, entry = placed
                    lent.append(array)
                    entries.append(entry)
                    stats.append(TransferStats(size, "shared memory", int(array is not tensor)))
                    continue
            entries.append(entry := wire.inline(tensor))
            if type(entry) is wire.Strings:
                size = sum(map(len, entry.items))
            stats.append(TransferStats(size, "inline", 1))
        if lent:
            for channel in channels:
                self._send_with_lease(channel, message, entries, lent, tag)
        else:
            frame = wire.encode(message, entries, None)
            for channel in channels:
                channel.send(frame)
        return stats

    def send_failure(self, to: Sequence[Address], message: msgspec.Raw, failure: Failure) -> None:
        """Pass a message on within this host without its tensors. Opening it raises the cause."""
        for address in to:
            self._connect(address).send(wire.encode(message, [], failure))

    def cancel_sends(self, tag: Hashable) -> None:
        """Give up the leases of the unopened messages that were sent with this tag."""
        if self._memory.leases.by_slot:
            self._memory.leases.cancel(lambda lease: lease.tag == (self, tag))
        if self._gateway in self._channels:
            self.send(self._gateway, remote.CancelSends(self._name, hash(tag)))

    def watch(self, address: Address, on_gone: Callable[[], None]) -> None:
        """Call `on_gone` once, on the endpoint's thread, when that inbox is closed, dead or absent.

        An inbox on another host is also gone when the link to that host is.
        """
        self._refuse_if_inherited()
        if not self.is_local(address):
            self._watch_remote(address, on_gone)
            return
        path = self._path_of(address)

        def clean_up_and_tell() -> None:
            self._clean_up_after(path)
            on_gone()

        with _typed_errors():
            if self._peer_watcher.watch(path + _WATCH_SUFFIX, clean_up_and_tell) is None:
                self._peer_watcher.call_soon(on_gone)

    def close(self) -> None:
        """Give the last messages a moment to leave, and end everything. Leases end too."""
        if self._inherited:
            return
        with self._lock:
            self._closed = True
        self._peer_watcher.stop_callbacks()
        with interrupts.deferred(), self._closing:
            channels = list(self._channels.values())
            for channel in channels:
                channel.close(_LINGER_MILLISECONDS)
            for inbox in list(self._inboxes.values()):
                inbox.close()
            if self._remote_watches is not None:
                self._remote_watches.thread.join()
            self._context.destroy(linger=0)
            # Only now, so that the last messages are out before anyone hears that we are gone.
            self._peer_watcher.close()
            while self._inboxes:
                _remove_socket_files(self._inboxes.popitem()[0])
            self._memory.leases.cancel(lambda lease: lease.receiver in channels)
            self._channels.clear()
        memory.trim()

    def _send_remote(
        self,
        to: Sequence[Address],
        message: msgspec.Struct | msgspec.Raw,
        tensors: Sequence[Array],
        tag: Hashable,
        settle: bool,
        compress: bool,
    ) -> list[TransferStats]:
        if near := list(filter(self.is_local, to)):
            self.send(near, message, tensors, tag=tag, settle=settle)
        far = [address for address in to if not self.is_local(address)]
        mark = None if tag is None else hash(tag)
        forward = remote.Forward(self._name, far, remote.as_body(message), mark, compress)
        stats = self.send(self._gateway, forward, tensors, tag=tag, settle=settle)
        return [TransferStats(sent.nbytes, "tcp", sent.copies + 1) for sent in stats]

    def _watch_remote(self, address: Address, on_gone: Callable[[], None]) -> None:
        with self._lock:
            if (watches := self._remote_watches) is None:
                inbox = self.inbox(f"watches-{self._name}", remote.PeerGone)
                watches = remote.RemoteWatches(inbox, self._peer_watcher.call_soon)
                self._remote_watches = watches
                self.watch(self._gateway, watches.lose_gateway)
        watches.add(address, on_gone)
        self.send(self._gateway, remote.Watch(address, watches.address))

    def _path_of(self, address: Address) -> str:
        name = address.removeprefix(self._prefix)
        if name in ("", ".", "..") or "/" in name or name.endswith(_WATCH_SUFFIX):
            raise errors.InvalidArgumentError(f"{name!r} cannot name an inbox.")
        path = str(self._folder / name)
        if len(os.fsencode(path + _WATCH_SUFFIX)) > _MAX_SOCKET_PATH:
            raise errors.InvalidArgumentError(
                f"The path {path} is too long for a socket. Use a folder with a shorter path."
            )
        return path

    def _connect(self, address: Address) -> _Channel:
        """The channel to an inbox. If the inbox is not there, one that drops everything."""
        self._refuse_if_inherited()
        if not self.is_local(address):
            return _REMOTE
        path = self._path_of(address)
        with self._lock, _typed_errors():
            channel = self._channels.get(address) or _Channel()
            if self._closed or channel.socket is not None:
                return channel
            on_gone = functools.partial(self._disconnect, address, channel)
            if (peer := self._peer_watcher.watch(path + _WATCH_SUFFIX, on_gone)) is not None:
                channel.shares_memory = syscalls.can_share_with(*peer)
                pusher = self._context.socket(zmq.PUSH)
                pusher.set(zmq.SNDHWM, 0)
                pusher.set(zmq.LINGER, 0)
                pusher.connect(f"ipc://{path}")
                channel.socket = pusher
                self._channels[address] = channel
            return channel

    def _disconnect(self, address: Address, channel: _Channel) -> None:
        with self._lock:
            self._channels.pop(address, None)
            channel.close(linger=0)
        self._memory.leases.cancel(lambda lease: lease.receiver is channel)
        self._clean_up_after(self._path_of(address))

    def _clean_up_after(self, path: str) -> None:
        _remove_socket_files(path)
        self._memory.reclaimer.expedite()

    def _forget_inbox(self, path: str) -> None:
        if not self._closed:
            self._inboxes.pop(path, None)
            _remove_socket_files(path)
            self._peer_watcher.stop_listening(path + _WATCH_SUFFIX)

    def _place(self, tensor: Array, settle: bool) -> tuple[Array, wire.Entry] | None:
        """The tensor or a copy of it in shared memory, with its descriptor."""
        found = self._memory.locate(tensor)
        if found is None or (settle and found[0].user_writable):
            if (block := self._memory.arena.empty(tensor.nbytes)) is None:
                return None
            source, tensor = np.asarray(tensor), np.ndarray(tensor.shape, tensor.dtype, block)
            copy_into(tensor, source)
            found = self._memory.locate(tensor)
        return None if found is None else (tensor, wire.shared(tensor, *found))

    def _send_with_lease(
        self,
        channel: _Channel,
        message: object,
        entries: list[wire.Entry],
        lent: list[Array],
        tag: Hashable,
    ) -> None:
        leases = self._memory.leases
        sent = False
        try:
            lease_id = leases.lend(lent, channel, (self, tag))
            sent = channel.send(wire.encode(message, entries, lease_id))
        except OSError as error:
            raise errors.ResourceExhaustedError(f"Cannot lend a tensor: {error}.") from None
        finally:
            if not sent:
                leases.cancel(lambda lease: lease.arrays is lent and lease.receiver is channel)

    def _refuse_if_inherited(self) -> None:
        if self._inherited:
            raise errors.FailedPreconditionError(
                "This connection was inherited through a fork. Make a new one in this process."
            )

    def _abandon(self) -> None:
        self._inherited = self._closed = True
        self._channels.clear()
        self._peer_watcher.close()
        for inbox in self._inboxes.values():
            inbox.abandon()


def _remove_socket_files(path: str) -> None:
    for file in (path + _WATCH_SUFFIX, path):
        with contextlib.suppress(OSError):
            os.unlink(file)


@contextlib.contextmanager
def _typed_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, zmq.ZMQError) as error:
        kind: type[errors.OpError] = {
            errno.EADDRINUSE: errors.AlreadyExistsError,
            errno.EACCES: errors.PermissionDeniedError,
            errno.EMFILE: errors.ResourceExhaustedError,
            errno.ENFILE: errors.ResourceExhaustedError,
        }.get(error.errno or 0, errors.UnavailableError)
        raise kind(f"Cannot open a socket: {error}.") from None


_endpoints: weakref.WeakSet[Endpoint] = weakref.WeakSet()


def _abandon_endpoints() -> None:
    for endpoint in list(_endpoints):
        endpoint._abandon()


os.register_at_fork(after_in_child=_abandon_endpoints)
