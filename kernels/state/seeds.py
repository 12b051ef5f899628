"""From TensorFlow's seeds to numpy's generators. The streams are not TensorFlow's."""

from __future__ import annotations

import numpy as np

_WORD = (1 << 64) - 1


def generator_of(*words: int) -> np.random.Generator:
    """The generator that these integers, and no others, determine."""
    # As an array of fixed width: numpy would give (1, 0) and (1,) the same stream.
    entropy = np.array([word & _WORD for word in words], np.uint64).view(np.uint32)
    return np.random.default_rng(entropy)


def seeded_generator(seed: int, seed2: int) -> np.random.Generator:
    """Two zeros ask for a stream that does not repeat."""
    return generator_of(seed, seed2) if seed or seed2 else np.random.default_rng()
