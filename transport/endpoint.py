"""One-way messages between the processes of a cluster."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
import numpy as np
import zmq

from zrt.framework import errors, interrupts
from zrt.framework.dtypes import Array
from zrt.framework.failure import Failure
from zrt.transport import remote, socket_limits, wire
from zrt.transport.channel import Channel
from zrt.transport.envelope import Envelope
from zrt.transport.inbox import Inbox
from zrt.transport.notices import Notices
from zrt.transport.peer_watch import WATCH_SUFFIX, Peer, remove_socket_files
from zrt.transport.shm import memory, syscalls
from zrt.transport.shm.copying import copy_into
from zrt.transport.shm.mappings import OnDisk
from zrt.transport.shm.memory import SHARED_FROM_BYTES

__all__ = ["Address", "Endpoint", "Envelope", "Inbox", "TransferStats", "host_of"]

Address: TypeAlias = str

_MAX_SOCKET_PATH = 107
_LINGER_MILLISECONDS = 300
_MAX_SOCKETS = 16_384
# A sender waits this long to be admitted, in case it then holds the GIL for long.
_ADMISSION_SECONDS = 0.005


def host_of(address: Address) -> str:
    return address.partition("/")[0]


class TransferStats(msgspec.Struct, frozen=True, gc=False):
    """How one tensor travelled."""

    nbytes: int
    route: Literal["inline", "shared memory", "tcp"]
    copies: int


_REMOTE = Channel()  # Stands for every inbox on another host.


class Endpoint:
    """A process's inboxes and its connections to others'. Any thread may use it."""

    def __init__(self, folder: Path, host: str = "local") -> None:
        self.folder = folder.absolute()
        self._prefix = f"{host}/"
        self._memory = memory.current()
        self._lock = interrupts.RLock()
        self._closing = interrupts.RLock()
        self._channels: dict[Address, Channel] = {}
        self._opening: dict[Address, Channel] = {}  # not yet admitted
        self._inboxes: dict[str, Inbox] = {}
        self._name = os.urandom(6).hex()
        self._gateway = self.address_of(remote.GATEWAY_INBOX)
        self._remote_watches: remote.RemoteWatches | None = None
        self._closed = False
        self._inherited = False
        socket_limits.require_descriptors(socket_limits.TO_START)
        with socket_limits.socket_errors(self.folder):
            self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
            self._context.set(zmq.MAX_SOCKETS, _MAX_SOCKETS)
            self._notices = Notices()
            self._peer_watcher = self._notices.watcher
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
        with self._lock, socket_limits.socket_errors(self.folder), contextlib.ExitStack() as undo:
            if self._closed:
                raise errors.FailedPreconditionError(
                    f"Cannot open {address}: the endpoint is closed."
                )
            socket_limits.require_descriptors(socket_limits.TO_CONNECT)
            puller = undo.enter_context(self._context.socket(zmq.PULL))
            puller.set(zmq.RCVHWM, 0)
            puller.set(zmq.BACKLOG, socket.SOMAXCONN)
            puller.set(zmq.MAXMSGSIZE, wire.MAX_FRAME_BYTES)
            self._peer_watcher.listen(path + WATCH_SUFFIX, lambda: puller.bind(f"ipc://{path}"))
            inbox = Inbox(address, puller, decoder, functools.partial(self._forget_inbox, path))
            self._inboxes[path] = inbox
            self._notices.sender = self._notices.sender or address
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

        So is one for which no connection can be opened, and then `on_undelivered` reports it.

        Arrays in an arena go with no copy; the others may be rewritten once this returns. `settle`
        also copies those of `shared_empty`. `tag` names the step, for `cancel_sends` and for
        notices. `compress` is for TCP.
        """
        known = self._channels
        if isinstance(to, str):
            channels = [known.get(to) or self._connect(to, [to], tag)]
        else:
            channels = [
                known.get(address) or self._connect(address, [address], tag) for address in to
            ]
        if _REMOTE in channels:
            addresses = [to] if isinstance(to, str) else to
            return self._send_remote(addresses, message, tensors, tag, settle, compress)
        entries: list[wire.Entry] = []
        stats = []
        lent: list[Array] = []
        for tensor in tensors:
            size = tensor.nbytes
            if size >= SHARED_FROM_BYTES or type(tensor) is OnDisk:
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

    def send_small(self, to: Address, message: msgspec.Struct, tensors: Sequence[Array]) -> bool:
        """A quicker `send`, for small numeric tensors and an open channel. False if it cannot."""
        channel = self._channels.get(to)
        if channel is None or (frame := wire.encode_small(message, tensors)) is None:
            return False
        channel.send(frame)
        return True

    def send_failure(self, to: Sequence[Address], message: msgspec.Raw, failure: Failure) -> None:
        """Pass a message on within this host without its tensors. Opening it raises the cause."""
        for address in to:
            self._connect(address, [address], None).send(wire.encode(message, [], failure))

    def cancel_sends(self, tag: Hashable) -> None:
        """Give up the leases of the unopened messages that were sent with this tag."""
        if self._memory.leases.by_slot:
            self._memory.leases.cancel(lambda lease: lease.tag == (self, tag))
        if self._gateway in self._channels or self._gateway in self._opening:
            self.send(self._gateway, remote.CancelSends(self._name, remote.tag_number(tag)))

    def watch(self, address: Address, on_gone: Callable[[], None]) -> None:
        """Call `on_gone` once, on the endpoint's thread, when that inbox is closed, dead or absent.

        An inbox on another host is also gone when the link to that host is.
        """
        self._refuse_if_inherited()
        if not self.is_local(address):
            self._watch_remote(address, on_gone)
            return
        path = self._path_of(address)

        def on_end(refuser: Peer | None) -> None:
            if refuser is None:
                self._clean_up_after(path)
                on_gone()
            else:
                self._notices.report(
                    [(address, None)], socket_limits.out_of_descriptors(refuser.pid)
                )
                self._peer_watcher.call_soon(on_gone)  # after the notice, which says why

        with socket_limits.socket_errors(self.folder):
            if self._peer_watcher.watch(path + WATCH_SUFFIX, on_end) is None:
                if self._was_removed(path):
                    self._notices.report(
                        [(address, None)], socket_limits.sockets_removed(self.folder)
                    )
                self._peer_watcher.call_soon(on_gone)

    def on_undelivered(self, listener: Callable[[remote.Undelivered], None]) -> None:
        """Have `listener` called, on the endpoint's thread, with the whole cluster's notices."""
        self._notices.listeners.append(listener)

    def announce(self, notice: remote.Undelivered) -> None:
        """Pass a notice on to this host's processes, unless that has been done."""
        self._notices.announce(notice)

    def close(self) -> None:
        """Wait briefly for the last messages to leave, then close the sockets and end leases."""
        if self._inherited:
            return
        with self._lock:
            self._closed = True
        with interrupts.deferred():
            limit = time.monotonic() + _LINGER_MILLISECONDS / 1000
            for channel in list(self._opening.values()):
                channel.wait_until_open(limit - time.monotonic())
            self._peer_watcher.stop_callbacks()
            self._close_sockets()
        memory.trim()

    def _close_sockets(self) -> None:
        with self._closing:
            channels = [*self._channels.values(), *self._opening.values()]
            for channel in channels:
                channel.close(_LINGER_MILLISECONDS)
            for inbox in list(self._inboxes.values()):
                inbox.close()
            if self._remote_watches is not None:
                self._remote_watches.thread.join()
            self._context.destroy(linger=0)
            # Only now, so that the last messages are out before the watchers are told.
            self._peer_watcher.close()
            while self._inboxes:
                remove_socket_files(self._inboxes.popitem()[0])
            self._memory.leases.cancel(lambda lease: lease.receiver in channels)
            self._channels.clear()
            self._opening.clear()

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
        self._connect(self._gateway, far, tag)  # so that a notice names the real recipients
        mark = remote.tag_number(tag)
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
        if name in ("", ".", "..") or "/" in name or name.endswith(WATCH_SUFFIX):
            raise errors.InvalidArgumentError(f"{name!r} cannot name an inbox.")
        path = str(self.folder / name)
        if len(os.fsencode(path + WATCH_SUFFIX)) > _MAX_SOCKET_PATH:
            raise errors.InvalidArgumentError(
                f"The path {path} is too long for a socket. Use a folder with a shorter path."
            )
        return path

    def _connect(self, address: Address, recipients: Sequence[Address], tag: Hashable) -> Channel:
        """The channel to an inbox, for one message. If there can be none, it drops everything."""
        self._refuse_if_inherited()
        if not self.is_local(address):
            return _REMOTE
        if (channel := self._channels.get(address)) is not None:
            return channel
        path = self._path_of(address)
        messages = [(recipient, tag) for recipient in recipients]
        with interrupts.deferred():
            with self._lock:
                if channel := self._channels.get(address) or self._opening.get(address):
                    channel.waiting.update(messages)
                    return channel
                try:
                    channel = Channel() if self._closed else self._start_channel(address, path)
                except errors.OpError as error:
                    self._notices.report(messages, error)
                    return Channel()
                channel.waiting.update(messages)
            if channel.socket is not None and not self._peer_watcher.is_current_thread():
                channel.wait_until_open(_ADMISSION_SECONDS)
        return channel

    def _start_channel(self, address: Address, path: str) -> Channel:
        if not (os.path.exists(path) and os.path.exists(path + WATCH_SUFFIX)):
            if self._was_removed(path):
                raise socket_limits.sockets_removed(self.folder)
            return Channel()
        socket_limits.require_descriptors(socket_limits.TO_CONNECT)
        with socket_limits.socket_errors(self.folder), contextlib.ExitStack() as undo:
            pusher = undo.enter_context(self._context.socket(zmq.PUSH))
            pusher.set(zmq.SNDHWM, 0)
            pusher.set(zmq.LINGER, 0)
            channel = Channel(pusher)
            peer = self._peer_watcher.watch(
                path + WATCH_SUFFIX,
                functools.partial(self._disconnect, address, channel),
                functools.partial(self._open_channel, address, channel),
            )
            if peer is None:
                return Channel()
            channel.shares_memory = syscalls.can_share_with(*peer)
            self._opening[address] = channel
            undo.pop_all()
        return channel

    def _open_channel(self, address: Address, channel: Channel) -> None:
        with self._lock:
            if self._opening.get(address) is channel:
                channel.open(f"ipc://{self._path_of(address)}")
                channel.waiting.clear()
                self._channels[address] = channel
                del self._opening[address]

    def _disconnect(self, address: Address, channel: Channel, refuser: Peer | None) -> None:
        with self._lock:
            self._channels.pop(address, None)
            self._opening.pop(address, None)
            channel.close(linger=0)
        self._memory.leases.cancel(lambda lease: lease.receiver is channel)
        if refuser is None:
            self._clean_up_after(self._path_of(address))
        else:
            self._notices.report(channel.waiting, socket_limits.out_of_descriptors(refuser.pid))

    def _was_removed(self, path: str) -> bool:
        """Whether an inbox that cannot be reached may be open, and only its files are gone."""
        own_are_gone = not all(map(os.path.exists, list(self._inboxes)))
        return own_are_gone or socket_limits.is_listening(path + WATCH_SUFFIX)

    def _clean_up_after(self, path: str) -> None:
        """A dying process may still listen. Without its files, it would look like a live one."""
        self._memory.reclaimer.expedite()
        with contextlib.suppress(OSError):  # no descriptor is free
            if self._peer_watcher.watch(path + WATCH_SUFFIX, lambda _: self._clean_up_after(path)):
                return
        remove_socket_files(path)

    def _forget_inbox(self, path: str) -> None:
        if not self._closed:
            self._inboxes.pop(path, None)
            self._peer_watcher.stop_listening(path + WATCH_SUFFIX)
            remove_socket_files(path)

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
        channel: Channel,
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
        self._opening.clear()
        self._peer_watcher.close()
        for inbox in self._inboxes.values():
            inbox.abandon()


_endpoints: weakref.WeakSet[Endpoint] = weakref.WeakSet()


def _abandon_endpoints() -> None:
    for endpoint in list(_endpoints):
        endpoint._abandon()


os.register_at_fork(after_in_child=_abandon_endpoints)
