"""What follows a layer's product, applied to each tile while it is still in the cache."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from zrt.framework.dtypes import Array
from zrt.kernels.nn.windows import Index

ALL = slice(None)


class Epilogue(NamedTuple):
    """`activation(product * scale + shift + residual)`. Scale and shift hold a value a channel."""

    scale: Array | None = None
    shift: Array | None = None
    residual: Array | None = None
    activation: str = ""  # "Relu" or "Relu6"

    def apply(self, tile: Array, pixels: Index, channels: slice = ALL) -> None:
        """Finish `tile`, which is the part of the output at `pixels` and `channels`, in place."""
        # numpy is several times faster with a whole row as an operand than with a short vector
        # or, in `maximum`, a scalar.
        row = np.empty(tile.shape[-2:] if tile.ndim > 2 else tile.shape[-1], tile.dtype)
        if self.scale is not None:
            row[...] = self.scale[channels]
            tile *= row
        if self.shift is not None:
            row[...] = self.shift[channels]
            tile += row
        if self.residual is not None:
            tile += self.residual[(*pixels, channels)]
        if self.activation == "Relu":
            row.fill(0)
            np.maximum(tile, row, out=tile)
        elif self.activation == "Relu6":
            tile.clip(0, 6, out=tile)


NO_EPILOGUE = Epilogue()
