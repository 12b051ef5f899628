"""A memory file in which an interpreter records what it is doing, for its supervisor to read.

The supervisor can read it while user code holds the interpreter's GIL, and after the interpreter's
death. It starts with the 8-byte fields below. The outcomes or items of the current batch follow,
each as a 4-byte length and its msgpack.

To take tasks back, the supervisor sets STOP and then reads END; after each task, the interpreter
sets END and then reads STOP. A system call, or a lock's release and acquire, orders each write
before its read. So if the supervisor finds k outcomes, no task after task k will start.
"""

from __future__ import annotations

import mmap
import os
import signal
import sys
import threading
from io import FileIO

import msgspec

from zrt.calls.protocol import Finished, Item, Outcome
from zrt.transport.shm import syscalls

INTERRUPT_SIGNAL = signal.SIGRTMIN + 5  # user code may have handlers for the usual ones

CALL = 0  # the step or batch that the main thread is running, or 0
HAS_STATE = 1  # whether that call carries state
CALLS = 2  # how many there have been
BATCH = 3  # the last batch that was begun
END = 4  # where its outcomes end
INTERRUPT = 5  # from the supervisor: the call that its signal is meant for
STOP = 6  # from the supervisor: the batch that must start no more tasks
FORBIDDEN = 7  # the number of the last `Forbid` that it has read
STEP = (
    8  # from the running task: how far it has got, for the error of a crash. 0 if it says nothing
)

_FIELD_BYTES = 8
_LENGTH_BYTES = 4
_START = 128
_SIZE = 1 << 20
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Outcome | Item).decode

own: Journal  # in an interpreter


class Journal:
    def __init__(self, file: FileIO | None = None) -> None:
        self.file = file or syscalls.create_file("zrt-journal", _SIZE)
        self._bytes = mmap.mmap(self.file.fileno(), _SIZE)
        self.fields = memoryview(self._bytes)[:_START].cast("q")
        self._fence = threading.Lock()
        self._fence.acquire()

    def close(self) -> None:
        self.fields.release()
        self._bytes.close()
        self.file.close()

    def begin_batch(self, batch: int) -> None:
        self.fields[END], self.fields[STEP] = _START, 0
        self.fields[BATCH] = self.fields[CALL] = batch

    def record(self, entry: Outcome | Item) -> bool:
        """False if there is no room for it."""
        data, start = _encode(entry), self.fields[END]
        end = start + _LENGTH_BYTES + len(data)
        if end > _SIZE:
            return False
        self._bytes[start:end] = len(data).to_bytes(_LENGTH_BYTES) + data
        self.fields[END] = end
        self._fence.release()
        self._fence.acquire()
        return True

    def publish(self, field: int, value: int) -> None:
        data = value.to_bytes(_FIELD_BYTES, sys.byteorder)
        os.pwrite(self.file.fileno(), data, field * _FIELD_BYTES)

    def progress(self, address: str, batch: int, *, running: bool) -> Finished:
        """What is recorded so far. Nothing if that batch is not the current one."""
        was_current = self.fields[BATCH] == batch
        data = self._bytes[_START : self.fields[END]]
        found, start = Finished(address, batch, [], running, []), 0
        if was_current and self.fields[BATCH] == batch:
            found = msgspec.structs.replace(found, step=self.fields[STEP])
            while start < len(data):
                body = start + _LENGTH_BYTES
                start = body + int.from_bytes(data[start:body])
                entry = _decode(data[body:start])
                if isinstance(entry, Item):
                    found.items.append(entry)
                else:
                    found.outcomes.append(entry)
        return found
