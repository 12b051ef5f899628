"""What follows a convolution, applied to each tile while it is still in the cache."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from zrt.framework.dtypes import Array
from zrt.kernels.nn.windows import Index

ALL = slice(None)


class Epilogue(NamedTuple):
    """`activation(product * scale + shift + residual)`.

    The scale and the shift are vectors: one value a channel, or one for all channels.
    """

    scale: Array | None = None
    shift: Array | None = None
    residual: Array | None = None
    activation: str = ""  # "Relu" or "Relu6"

    def plus(self, vector: Array) -> Epilogue:
        shift = vector if self.shift is None else self.shift + vector
        return Epilogue(self.scale, shift, self.residual)

    def times(self, vector: Array) -> Epilogue | None:
        # An infinite factor cannot be spread over a sum: that would make NaN of infinities.
        if self.residual is not None or not math.isfinite(vector @ vector):
            return None
        scale = vector if self.scale is None else self.scale * vector
        return Epilogue(scale, None if self.shift is None else self.shift * vector)

    def into(self, filters: Array) -> tuple[Array, Epilogue]:
        """Move the scale into filters whose last axis is the output's channels."""
        if self.scale is None:
            return filters, self
        return filters * self.scale, self._replace(scale=None)

    def apply(self, tile: Array, pixels: Index, channels: slice = ALL) -> None:
        """Finish `tile`, which is the part of the output at `pixels` and `channels`, in place."""
        # numpy is several times faster with a whole row as an operand than with a short vector
        # or, in `maximum`, a scalar.
        row = np.empty(tile.shape[-2:], tile.dtype)
        for vector, combine in ((self.scale, np.multiply), (self.shift, np.add)):
            if vector is not None:
                row[...] = vector[channels] if len(vector) > 1 else vector
                combine(tile, row, out=tile)
        if self.residual is not None:
            tile += self.residual[(*pixels, channels)]
        if self.activation == "Relu":
            row.fill(0)
            np.maximum(tile, row, out=tile)
        elif self.activation == "Relu6":
            tile.clip(0, 6, out=tile)


NO_EPILOGUE = Epilogue()
