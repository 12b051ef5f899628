"""Regions of numeric ops, translated to ONNX and run in ONNX Runtime."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):  # they fill one table of rules
    importlib.import_module(_module.name)
