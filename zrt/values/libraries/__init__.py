"""Other libraries' large values, whose own pickles copy them several times.

Each module here imports its library, and is imported only when a value of that library is met.
Its `reduce_value` gives NotImplemented where the library's own way will do.
"""

from __future__ import annotations

import importlib
from typing import Any

from zrt.values.serialization import Writer

# By the module and name of a base class.
_MODULES = {
    ("torch", "Tensor"): "torch_tensors",
    ("torch.storage", "TypedStorage"): "torch_tensors",
    ("torch.storage", "UntypedStorage"): "torch_tensors",
    ("torch.cuda.streams", "Event"): "torch_tensors",
    ("pyarrow.lib", "_PandasConvertible"): "arrow_tables",
    ("polars.dataframe.frame", "DataFrame"): "polars_frames",
    ("polars.series.series", "Series"): "polars_frames",
    ("PIL.Image", "Image"): "pillow_images",
    ("jaxlib._jax", "ArrayImpl"): "jax_arrays",
    ("jaxlib.xla_extension", "ArrayImpl"): "jax_arrays",
}
_NAMES = frozenset(name for _, name in _MODULES)
_HOOKS = "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"


def reduce_value(value: Any, writer: Writer) -> Any:
    for base in type(value).__mro__:
        if base.__name__ in _NAMES and (name := _MODULES.get((base.__module__, base.__name__))):
            return importlib.import_module(f"{__name__}.{name}").reduce_value(value, writer)
    return NotImplemented


def pickles_as_in(package: str, kind: type) -> bool:
    """Whether no class from outside that package has changed how this one is pickled."""
    return not any(
        hook in vars(base)
        for base in kind.__mro__
        if base.__module__.partition(".")[0] not in (package, "builtins")
        for hook in _HOOKS
    )
