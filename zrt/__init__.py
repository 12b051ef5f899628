"""zrt runs dataflow graphs on worker processes."""

import lazy_loader as _lazy_loader

# The public names are in __init__.pyi. Each loads at its first use, so that a cluster's processes
# never import the client, and a client imports the kernels while its cluster starts.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
