"""The cards behind the GPU devices. This module imports no PyTorch, so any process may use it."""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import subprocess
import sys

from zrt.framework.errors import FailedPreconditionError

# Only for the tests: this many GPU devices are stood in for by PyTorch's CPU device.
STAND_INS_VARIABLE = "_ZRT_TEST_GPU_STAND_INS"
_STAND_IN_BYTES = 1 << 30

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # the second under WSL
_PROBE_SECONDS = 120
_PROBE = """
import torch
cards = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
print()
print([torch.cuda.get_device_properties(card).total_memory for card in cards])
"""


def torch_device(number: int) -> str:
    return "cpu" if STAND_INS_VARIABLE in os.environ else f"cuda:{number}"


def find_gpus(most: int) -> tuple[int, ...]:
    """The bytes of memory of this host's first cards, as far as PyTorch can use any."""
    if STAND_INS_VARIABLE in os.environ:
        return (_STAND_IN_BYTES,) * min(most, int(os.environ[STAND_INS_VARIABLE]))
    if not most or not any(map(os.path.exists, _DRIVER_FILES)):
        return ()
    return _probe(os.environ.get("CUDA_VISIBLE_DEVICES"))[:most]


@functools.cache
def _probe(visible: str | None) -> tuple[int, ...]:
    """In a process of its own: one that has initialised CUDA cannot fork, and holds memory."""
    if importlib.util.find_spec("torch") is None:
        return ()
    command = [sys.executable, "-P", "-c", _PROBE]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        cause = f"it gave no answer in {_PROBE_SECONDS} s."
    else:
        if not done.returncode:
            return tuple(json.loads(done.stdout.splitlines()[-1]))
        cause = done.stderr.strip().rpartition("\n")[2] or f"it ended with {done.returncode}."
    raise FailedPreconditionError(f"PyTorch cannot list the GPUs: {cause}")
