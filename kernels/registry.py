"""The table of ops, and the decorator that adds to it.

A kernel is a plain function. Its positional parameters are the op's inputs, a list input being
one list. Its keyword-only parameters are attrs, with their defaults, except for three that the
runtime supplies: `context` (a `Context`), `node` (the node's name) and `device`.

It returns nothing, its one output, or a tuple with one entry an output, a list output being one
sequence. Inputs are read-only and may have any strides; an output may be an input or a view of
one. A 0-d numeric tensor may be a numpy scalar, both coming in and going out.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from zrt.framework.ops import ArgDef, OpDef
from zrt.kernels import index

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

RUNTIME_KEYWORDS = frozenset({"context", "node", "device"})

_parse = functools.cache(ArgDef.parse)  # most ops share their specs, and every process pays


class _Declaration(NamedTuple):
    op: OpDef
    module: str


_DECLARED: dict[str, _Declaration] = {}


class _Ops(dict[str, OpDef]):
    """Imports an op's module when the op is first looked up, so that unused kernels cost nothing.

    It holds an op only once that import has ended, or another thread could call the kernel early.
    Listing the ops, or asking for one that does not exist, imports every kernel.
    """

    def __missing__(self, name: str) -> OpDef:
        if name not in _DECLARED and name in _module_of_op():
            with contextlib.suppress(ModuleNotFoundError):  # if the index is stale; else seen below
                importlib.import_module(_module_of_op()[name])
        if name not in _DECLARED:
            _import_all()
        if _DECLARED[name].module in sys.modules:
            importlib.import_module(_DECLARED[name].module)  # waits for a thread that is at it
        return self.setdefault(name, _DECLARED[name].op)

    def __contains__(self, name: Any) -> bool:
        try:
            self[name]
        except KeyError:
            return False
        return True

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:
        return iter(_all_ops())

    def __len__(self) -> int:
        return len(_all_ops())

    def keys(self) -> Any:
        return _all_ops().keys()

    def values(self) -> Any:
        return _all_ops().values()

    def items(self) -> Any:
        return _all_ops().items()


OPS: Mapping[str, OpDef] = _Ops()


def _all_ops() -> dict[str, OpDef]:
    _import_all()
    return {name: OPS[name] for name in list(_DECLARED)}


def module_of(name: str) -> str:
    """The module whose import declares an op."""
    return _DECLARED[OPS[name].name].module


def ops_of_package(package: str) -> frozenset[str]:
    """By the index, so that no kernel is imported."""
    return frozenset(
        op for op, module in _module_of_op().items() if module.startswith(f"{package}.")
    )


@functools.cache
def _module_of_op() -> dict[str, str]:
    modules, module = {}, ""
    for word in index.OPS_BY_MODULE.split():
        if word.endswith(":"):
            module = f"{__package__}.{word[:-1]}"
        else:
            modules[word] = module
    return modules


@functools.cache
def _import_all() -> None:
    import pkgutil

    for module in pkgutil.walk_packages([os.path.dirname(__file__)], f"{__package__}."):
        if ".engines." not in module.name:  # they hold no kernel, and PyTorch is optional
            importlib.import_module(module.name)


def _importing_module() -> str:
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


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
    module = _importing_module()
    for name in names:
        if name in _DECLARED:
            raise ValueError(f"op {name} is declared twice")
        op = OpDef(
            name, *signature, function, keywords, defaults, stateful or blocking, blocking, heavy
        )
        _DECLARED[name] = _Declaration(op, module)


def amend(name: str, change: Callable[[OpDef], OpDef]) -> None:
    """Replace an op that the calling module has just declared."""
    _DECLARED[name] = _DECLARED[name]._replace(op=change(_DECLARED[name].op))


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
