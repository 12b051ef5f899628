"""The start of a session's interpreter. Its template imports this when the first is wanted."""

from __future__ import annotations

import functools

import msgspec

from zrt.calls.interpreter import main as common
from zrt.framework.devices import INTERPRETER
from zrt.interpreter.session import SessionInterpreter
from zrt.kernels import parallel
from zrt.protocol import messages
from zrt.transport import wire

_decode = msgspec.json.Decoder(tuple[str, int]).decode


@functools.cache
def prepare() -> object:
    return common.prepare(), wire.Decoder(messages.ToInterpreter)


def main(encoded: bytes) -> None:
    arguments, endpoint, process, journal = common.begin(encoded)
    task, threads = _decode(arguments.settings)
    parallel.set_threads(threads)
    common.serve(SessionInterpreter(endpoint, arguments.name, task + INTERPRETER, process, journal))
