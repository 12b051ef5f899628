"""What user code prints, logs and warns of, on its way to the interpreter's owner."""

from __future__ import annotations

import collections
import contextlib
import functools
import io
import itertools
import logging
import os
import pickle
import sys
import threading
import time
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

from zrt.calls import logs, recent_warnings
from zrt.calls.forking.streams import text_stream
from zrt.calls.protocol import Output, OutputDone
from zrt.framework.errors import OpError
from zrt.transport.endpoint import Address, Endpoint, Inbox
from zrt.values import exceptions
from zrt.values.program.exporter import Exporter

_REPLY_SECONDS = 1.0  # an owner that is slower gets its output later than its result
_MAX_REPEATS = 16  # of one warning in one call


class Forwarder:
    """It takes over the standard streams, logging and warnings."""

    raises_warnings = True  # those that the owner's filters make errors; otherwise it prints them

    def __init__(
        self,
        endpoint: Endpoint,
        name: str,
        owner: Address,
        exporter: Exporter,
        note_stderr: Callable[[str], None],
    ) -> None:
        self._owners_streams = 0, 0  # their numbers there
        self._endpoint = endpoint
        self._name = name
        self._owner = owner
        self._exporter = exporter
        self._note_stderr = note_stderr
        self._pid = os.getpid()
        self._replies: Inbox | None = None
        self._asking = threading.RLock()
        self._numbers = itertools.count(1)
        self._has_sent = False
        self._repeats: collections.Counter[object] = collections.Counter()
        self._streams = sys.stdout, sys.stderr = (
            self._take_over(1, "stdout"),
            self._take_over(2, "stderr"),
        )
        self._handler = logs.Forwarding(functools.partial(self.send, "log"))
        self._show_here = warnings.showwarning
        self._above_root = logging.root.parent = logging.Logger("zrt")
        self._above_root.addHandler(self._handler)
        warnings.resetwarnings()
        warnings.simplefilter("always")
        warnings.showwarning = self._show_warning  # type: ignore[assignment]
        os.register_at_fork(before=self._flush_streams, after_in_child=self._stop_forwarding)

    def follow(self, owners_streams: tuple[int, int], has_root_handlers: bool) -> None:
        """Records leave from the root logger if the owner's has handlers, and else from above it.

        So `logging.basicConfig` does here what it would do there.
        """
        self._flush_streams()
        self._owners_streams, root = owners_streams, logging.root
        if logs.has_inherited_handlers(root):
            return
        if has_root_handlers and self._above_root.handlers:
            self._above_root.removeHandler(self._handler)
            root.handlers = [self._handler, *itertools.filterfalse(_is_default, root.handlers)]
        elif not has_root_handlers:
            root.removeHandler(self._handler)
            self._above_root.addHandler(self._handler)

    def finish_call(self) -> None:
        """Wait until the owner has written all that the call put out."""
        self._flush_streams()
        if self._has_sent:
            self._has_sent = False
            self._repeats.clear()
            self._ask("flush", b"")

    def send(self, kind: Any, data: bytes) -> bool:
        if os.getpid() != self._pid:
            return False
        self._has_sent = True
        if kind == "stderr":
            self._note_stderr(data.decode(errors="replace"))
        stream = self._owners_streams[kind == "stderr"]
        self._endpoint.send(self._owner, Output(kind, data, stream=stream))
        return True

    def _ask(self, kind: Any, data: bytes) -> bool:
        with self._asking, contextlib.suppress(OpError):
            if self._replies is None:
                self._replies = self._endpoint.inbox(f"{self._name}-out", OutputDone)
            number, end = next(self._numbers), time.monotonic() + _REPLY_SECONDS
            self._endpoint.send(self._owner, Output(kind, data, self._replies.address, number))
            while envelope := self._replies.receive(max(end - time.monotonic(), 0)):
                if envelope.message.number == number:
                    return bool(envelope.message.is_error)
        return False

    def _take_over(self, descriptor: int, kind: str) -> io.TextIOWrapper[Any]:
        """The stream stays the same object, since a forked program may hold it."""
        stream: io.TextIOWrapper[Any] = getattr(sys, kind)
        raw: Any = _Bytes(self, descriptor, kind)
        setattr(sys, f"__{kind}__", text_stream(descriptor))
        io.TextIOWrapper.__init__(stream, raw, "utf-8", "backslashreplace", line_buffering=True)
        return stream

    def _flush_streams(self) -> None:
        for stream in self._streams:
            try:  # noqa: SIM105
                stream.flush()
            except ValueError:  # user code has closed or detached it
                pass

    def _stop_forwarding(self) -> None:
        """A forked child has no connection. It writes to the descriptors that it inherited."""
        logging.root.removeHandler(self._handler)
        logging.root.parent = None
        logs.stop_forwarding()
        if warnings.showwarning == self._show_warning:
            warnings.showwarning = self._show_here
            warnings.filters = [f for f in warnings.filters if f[0] != "always"]
            for category in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):
                warnings.simplefilter("ignore", category, append=True)

    def _show_warning(
        self, message: Any, category: type[Warning], filename: str, lineno: int, *_: Any
    ) -> None:
        key = str(message), category, filename, lineno
        self._has_sent = True
        self._repeats[key] += 1
        if self._repeats[key] > _MAX_REPEATS:
            return
        warning = message if isinstance(message, Warning) else category(message)
        packed = exceptions.to_bytes(exceptions.pack(warning, self._exporter))
        data = pickle.dumps((packed, key[0], filename, lineno, _module_of(filename)))
        if self._ask("warning", data):
            if self.raises_warnings:
                del self._repeats[key]
                raise warning
            sys.stderr.write(warnings.formatwarning(message, category, filename, lineno))
        if not issubclass(category, DeprecationWarning | ResourceWarning):
            recent_warnings.remember(key[0])


def _is_default(handler: logging.Handler) -> bool:
    """Whether it is the one that `logging.warning` and the like add to a bare root logger."""
    if type(handler) is not logging.StreamHandler or handler.stream is not sys.stderr:
        return False
    probe = logging.makeLogRecord({"name": "a", "levelname": "b", "msg": "c"})
    return handler.format(probe) == "b:a:c"


def _module_of(filename: str) -> str | None:
    """The name that filters match. `showwarning` is not told it."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename != filename:
        frame = frame.f_back
    return frame and frame.f_globals.get("__name__")


class _Bytes(io.BufferedIOBase):
    def __init__(self, forwarder: Forwarder, descriptor: int, kind: str) -> None:
        self.name = f"<{kind}>"
        self._forwarder = forwarder
        self._descriptor = descriptor
        self._kind = kind

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        text = bytes(data)
        if text and not self._forwarder.send(self._kind, text):
            with open(self._descriptor, "wb", closefd=False) as file:
                file.write(text)
        return len(text)
