"""What a session's graph prints, on its way to the client."""

from __future__ import annotations

import contextlib
import itertools
import pickle
import threading
import time

from zrt.calls.logs import Sent
from zrt.calls.protocol import Output, OutputDone
from zrt.framework.errors import OpError
from zrt.kernels.context import LOG_LEVELS, LOGGER, Context
from zrt.transport.endpoint import Address, Endpoint
from zrt.transport.inbox import Inbox

_CHECK_SECONDS = 0.05
_numbers = itertools.count()


class Printer:
    """It waits until the client has written each text, as a print waits for its stream.

    So the text is there when the step's result is, whichever worker or thread printed it.
    """

    def __init__(self, endpoint: Endpoint, name: str, client: Address) -> None:
        self._endpoint = endpoint
        self._name = name
        self._client = client
        self._lock = threading.Lock()
        self._replies: Inbox | None = None
        self._is_closed = False

    def write(self, stream: str, text: str, context: Context) -> None:
        while not self._lock.acquire(timeout=_CHECK_SECONDS):
            context.check()
        try:
            if not self._is_closed:
                with contextlib.suppress(OpError):  # the client or this worker is going
                    self._endpoint.send(self._client, _message(stream, text))
                    self._wait_until_written(context)
        finally:
            self._lock.release()
            if self._is_closed:
                self.close()

    def close(self) -> None:
        """It does not wait. A thread that is printing closes the inbox when it has done."""
        self._is_closed = True
        if self._lock.acquire(blocking=False):
            replies, self._replies = self._replies, None
            self._lock.release()
            if replies is not None:
                replies.close()

    def _wait_until_written(self, context: Context) -> None:
        number = next(_numbers)
        if self._replies is None:
            self._replies = self._endpoint.inbox(f"{self._name}-out{number}", OutputDone)
        self._endpoint.send(self._client, Output("flush", b"", self._replies.address, number))
        while not (context.aborted or self._is_closed):
            envelope = self._replies.receive(_CHECK_SECONDS)
            if envelope is not None and envelope.message.number == number:
                return


def _message(stream: str, text: str) -> Output:
    if stream not in LOG_LEVELS:
        return Output("stdout" if stream == "stdout" else "stderr", text.encode(errors="replace"))
    record = {"name": LOGGER, "msg": text, "created": time.time(), "levelno": LOG_LEVELS[stream]}
    return Output("log", pickle.dumps(Sent({**record, "levelname": stream[4:-1].upper()})))
