"""JAX's arrays. As with their own pickles, they arrive on the default device."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from zrt.framework.dtypes import Array
from zrt.transport.shm.memory import SHARED_FROM_BYTES
from zrt.values.serialization import Writer


def reduce_value(array: Any, writer: Writer) -> Any:
    if array.nbytes < SHARED_FROM_BYTES:
        return NotImplemented
    return _rebuild, (np.asarray(array), array.weak_type)


def _rebuild(values: Array, weak_type: bool) -> Any:
    array = jax.device_put(values)  # On the CPU, it wraps aligned memory.
    if weak_type:
        array.aval = array.aval.update(weak_type=True)
    return array
