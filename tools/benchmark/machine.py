"""A description of the machine and the software, saved with every run."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path

import numpy  # noqa: F401 (threadpoolctl finds only a BLAS that is loaded)
import psutil
import threadpoolctl

_PACKAGES = ("numpy", "pyzmq", "tensorflow", "ray", "distributed")


def describe() -> dict[str, str]:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    blas = [
        f"{library['internal_api']} {library['version']}, kernel {library.get('architecture')}"
        for library in threadpoolctl.threadpool_info()
        if library["user_api"] == "blas"
    ]
    installed = [
        f"{name} {found.version}"
        for name in _PACKAGES
        for found in list(importlib.metadata.distributions(name=name))[:1]
    ]
    cores = len(os.sched_getaffinity(0))
    return {
        "Processor": f"{names[0] if names else platform.machine()}, {cores} cores",
        "Memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "System": f"Linux {platform.release().partition('-')[0]}, {platform.machine()}",
        "BLAS": "; ".join(blas),
        "Software": ", ".join([f"Python {platform.python_version()}", *installed]),
    }
