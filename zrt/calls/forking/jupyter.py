"""What belongs to a Jupyter kernel or an IPython shell, and not to the program that it runs."""

from __future__ import annotations

import builtins
import os
import sys
from typing import Any

from zrt.calls import internals
from zrt.calls.forking.objects import loaded_class

_CHANNELS = "shell", "iopub", "stdin", "control", "hb"


def _instance(module: str, name: str) -> Any:
    kind = loaded_class(module, name)
    return kind.instance() if kind and kind.initialized() else None


def _kernel() -> Any:
    return _instance("ipykernel.kernelapp", "IPKernelApp")


def is_kernels_socket(own: Any, peer: Any) -> bool:
    """Given the addresses of its ends. The kernel's debugger connects to the kernel itself."""
    if (kernel := _kernel()) is None:
        return False
    ports = [getattr(kernel, f"{channel}_port") for channel in _CHANNELS]
    if isinstance(own, tuple):
        is_to_itself = peer is not None and peer[0] == own[0] and peer[1] in ports
        return is_to_itself or own[1] in (*ports, internals.kernels_pipe_port(kernel))
    return any(f"{kernel.ip}-{port}" in (own, peer) for port in ports)


def _history() -> Any:
    shell = _instance("IPython.core.interactiveshell", "InteractiveShell")
    return getattr(shell, "history_manager", None)


def is_history(path: str) -> bool:
    file = getattr(_history(), "hist_file", None)
    return file is not None and path.startswith(os.path.realpath(file))


def history_connections() -> list[Any]:
    owners = _history(), getattr(_history(), "save_thread", None)
    return [getattr(owner, "db", None) for owner in owners]


def leave_kernel() -> None:
    """In a fork. A prompt would wait for ever on the kernel's socket."""
    if (kernel := _kernel()) is not None:
        builtins.input = _no_input
        sys.modules["getpass"].getpass = _no_input  # type: ignore[attr-defined]
        sys.excepthook, sys.displayhook = sys.__excepthook__, sys.__displayhook__
        kernel.shell.display_pub.publish = _print_text


def _no_input(*_: object, **__: object) -> str:
    raise EOFError("EOF when reading a line")


def _print_text(data: dict[str, Any], *_: object, **__: object) -> None:
    """What `display` does where there is no kernel."""
    if "text/plain" in data:
        print(data["text/plain"])
