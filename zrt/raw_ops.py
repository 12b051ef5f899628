"""Every op that zrt has, as a function of TensorFlow's keywords: `raw_ops.MatMul(a=x, b=w)`."""

from __future__ import annotations

import typing as _typing

from zrt.graph import raw as _raw


def __getattr__(op: str) -> _typing.Callable[..., _typing.Any]:
    return _raw.function_for(op)


def __dir__() -> list[str]:
    return _raw.op_names()
