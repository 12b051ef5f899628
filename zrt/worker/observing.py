"""A worker's answers to observers, about itself and its interpreters. They may be on any host."""

from __future__ import annotations

import contextlib

import msgspec

from zrt.calls.status.reader import Reader, status_paths
from zrt.calls.status.sample import Cursor, key_of, take_sample
from zrt.calls.status.stacks import stack_or_reason
from zrt.protocol import messages

_STACK_SECONDS = 3.0


def observe(message: messages.Observe, pids: list[int]) -> messages.Observed:
    if message.stack_of:
        is_own = message.stack_of in pids
        stack = stack_or_reason(message.stack_of if is_own else 0, _STACK_SECONDS)
        return messages.Observed(stack=stack)
    samples, cursors = [], message.cursors
    for pid in pids:
        for path in status_paths(pid).values():
            with contextlib.suppress(OSError), contextlib.closing(Reader(pid, path)) as reader:
                if reader.kind != "executor":
                    cursor = None if cursors is None else Cursor(*cursors.get(key_of(reader), ()))
                    samples.append(take_sample(reader, cursor))
    return messages.Observed(msgspec.msgpack.encode(samples))
