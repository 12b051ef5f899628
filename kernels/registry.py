"""The table of ops, and the decorator that adds to it.

A kernel is a plain function. Its positional parameters are the op's inputs, a list input being
one list. Its keyword-only parameters are attrs, with their defaults, except for three that the
runtime supplies: `context` (a `Context`), `node` (the node's name) and `device`.

It returns nothing, its one output, or a tuple with one entry an output, a list output being one
sequence. Inputs are read-only and may have any strides; an output may be an input or a view of
one. A 0-d numeric tensor may be a numpy scalar, both coming in and going out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from zrt.framework.ops import ArgDef, OpDef

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

OPS: dict[str, OpDef] = {}
RUNTIME_KEYWORDS = frozenset({"context", "node", "device"})

_parse = functools.cache(ArgDef.parse)  # most ops share their specs, and every process pays


def declare(
    *names: str,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    function: Callable[..., Any] | None = None,
    stateful: bool = False,
    blocking: bool = False,
    heavy: bool = False,
) -> None:
    """Add ops that share a signature. With no `function`, the runtime itself carries them out."""
    keywords: tuple[str, ...] = ()
    defaults: dict[str, Any] = {}
    if function is not None:
        code = function.__code__
        keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        defaults = function.__kwdefaults__ or {}
    signature = tuple(map(_parse, inputs)), tuple(map(_parse, outputs))
    for name in names:
        if name in OPS:
            raise ValueError(f"op {name} is declared twice")
        OPS[name] = OpDef(
            name, *signature, function, keywords, defaults, stateful or blocking, blocking, heavy
        )


def kernel(
    *names: str,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    stateful: bool = False,
    blocking: bool = False,
    heavy: bool = False,
) -> Callable[[Kernel], Kernel]:
    """Make the decorated function the kernel of the named ops. `OpDef` explains the flags."""

    def register(function: Kernel) -> Kernel:
        declare(
            *names,
            inputs=inputs,
            outputs=outputs,
            function=function,
            stateful=stateful,
            blocking=blocking,
            heavy=heavy,
        )
        return function

    return register
