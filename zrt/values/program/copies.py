"""Objects that were just unpickled: comparing them with this process's own, and reseeding them."""

from __future__ import annotations

import hashlib
import pickle
import random
import sys
import types
from collections.abc import Iterable
from typing import Any

import cloudpickle
import numpy as np

from zrt.values.serialization import PROTOCOL

_ATOMS = type(None), bool, int, float, complex, str, bytes, tuple, frozenset


def is_atom(value: Any) -> bool:
    return type(value) in _ATOMS


def are_same(a: Any, b: Any) -> bool:
    try:
        return _digest(a) == _digest(b)
    except Exception:
        return False


def _digest(value: Any) -> bytes:
    digest = hashlib.sha1(usedforsecurity=False)
    _Hasher(types.SimpleNamespace(write=digest.update), PROTOCOL).dump(value)
    return digest.digest()


class _Hasher(cloudpickle.Pickler):  # type: ignore[misc]
    """Equal strings pickle differently if they are one object, which tells nothing here."""

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            return int.from_bytes(b"s" + value.encode(errors="surrogatepass"))
        if kind is types.FunctionType:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [hash(value.__code__), value.__defaults__, [c for c in cells if c is not value]]
        if kind.__module__ == "_thread" or isinstance(value, np.dtype):
            return [kind.__name__, str(value) if isinstance(value, np.dtype) else ""]
        return None


def is_unseeded_generator(value: Any) -> bool:
    """As far as one can tell. Copies of it would repeat numbers that are meant to differ."""
    if type(value) is random.Random:
        return True
    if not type(value).__module__.startswith("numpy.random."):
        return False
    sequence = getattr(getattr(value, "_bit_generator", value), "seed_seq", None)
    entropy = getattr(sequence, "entropy", 0)
    return type(entropy) is int and entropy.bit_length() > 64


def reseed(objects: Iterable[Any], replica: int) -> None:
    """Give each random generator a stream that follows from its state and from the replica."""
    numpy_random = sys.modules.get("numpy.random")
    for found in {id(item): item for item in objects}.values():
        if type(found) is random.Random:
            found.seed(pickle.dumps((found.getstate(), replica)))
        elif numpy_random and isinstance(found, numpy_random.BitGenerator):
            found.state = type(found)([*found.random_raw(4).tolist(), replica]).state
