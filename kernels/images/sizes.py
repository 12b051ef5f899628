"""The limit on a decoded image, which is checked from its header."""

from __future__ import annotations

from zrt.framework.errors import InvalidArgumentError, ResourceExhaustedError

MAX_PIXELS = 1 << 28


def check_size(height: int, width: int, frames: int = 1) -> None:
    if height < 1 or width < 1:
        raise InvalidArgumentError(f"The image has no pixels: it is {width} x {height}.")
    if frames * height * width > MAX_PIXELS:
        count = f" in {frames} frames" if frames > 1 else ""
        raise ResourceExhaustedError(
            f"The image is {width} x {height}{count}, past the limit of {MAX_PIXELS:,} pixels."
        )
