"""numpy kernels, one package for each family. Nothing here knows of processes."""

import importlib
import pkgutil

from zrt.kernels.registry import OPS

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)

__all__ = ["OPS"]
