"""numpy kernels, one package for each family. Nothing here knows of processes."""

from zrt.kernels.registry import OPS

__all__ = ["OPS"]
