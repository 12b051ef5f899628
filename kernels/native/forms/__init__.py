"""The rules that give ops their native forms. Importing this fills the table in `rules.py`."""

from zrt.kernels.native.forms import (  # noqa: F401
    arrays,
    convolutions,
    elementwise,
    images,
    products,
    reductions,
)
