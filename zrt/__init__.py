"""zrt runs Python functions, streams and dataflow graphs on worker processes."""

import lazy_loader as _lazy_loader

from zrt.framework.collector import collector_paused as _collector_paused

# The public names are in __init__.pyi. Each loads at its first use, so that a cluster's processes
# never import the client, and a client imports the kernels while its cluster starts.
_load, _, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _collector_paused()(_load)  # collecting would add a tenth to those imports
__all__.remove("tensorflow")  # or `import *` and `help(zrt)` would import TensorFlow
__all__.remove("torch")  # likewise


def __dir__() -> list[str]:
    return list(__all__)
