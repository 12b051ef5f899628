"""Results that are made by chains of views and wrappers, over a buffer that is kept or dropped."""

import ctypes
import importlib.util

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from zrt.values import packing
from zrt.values.program.exporter import Exporter

LENGTH = 1 << 18
kept = []


class Subclass(np.ndarray):
    pass


class Exposing:
    def __init__(self, array):
        self.array, self.__array_interface__ = array, array.__array_interface__


def through_arrow(array):
    import pyarrow

    return pyarrow.array(array).to_numpy()


def through_ctypes(array):
    if not array.flags.writeable:
        return array
    return np.ctypeslib.as_array((ctypes.c_double * len(array)).from_buffer(array))


def through_torch(array):
    import torch

    return torch.from_numpy(array).numpy() if array.flags.writeable else array


def as_table(array):
    import pyarrow

    return pyarrow.table({"x": array})["x"]


def as_tensor(array):
    import torch

    return torch.from_numpy(array) if array.flags.writeable else array


# Each gives a flat, contiguous array over the same memory.
LINKS = {
    "slice": lambda array: array[8:-8],
    "subclass": lambda array: np.asarray(array.view(Subclass)),
    "as_strided": lambda array: as_strided(array),
    "window": lambda array: sliding_window_view(array, 4)[::4].reshape(-1),
    "dlpack": lambda array: np.from_dlpack(array) if array.flags.writeable else array,
    "memoryview": lambda array: np.frombuffer(memoryview(array)),
    "interface": lambda array: np.asarray(Exposing(array)),
    "ctypes": through_ctypes,
    "arrow": through_arrow,
}
ENDS = {
    "array": lambda array: array,
    "strided": lambda array: array[::2],
    "masked": np.ma.masked_array,
    "arrow": as_table,
}
if importlib.util.find_spec("torch"):
    LINKS["torch"], ENDS["torch"] = through_torch, as_tensor


def make(buffer, links, end, keep):
    """`keep` is the number of the link whose array lives on, or None."""
    chain = [buffer]
    for name in links:
        chain.append(LINKS[name](chain[-1]))
    if keep is not None:
        kept.append((chain[keep % len(chain)], buffer.ctypes.data))
    return ENDS[end](chain[-1])


def make_new(links, end, keep):
    return make(np.ones(LENGTH), links, end, keep)


def overwrite():
    """Write over what was kept, and over whatever memory is free."""
    for _, address in kept:
        ctypes.memset(address, 0, 8 * LENGTH)
    kept.clear()
    return len([np.full(LENGTH, 7.0) for _ in range(3)])


def is_copied(links, end, keep):
    buffer = [np.ones(LENGTH)]
    start = buffer[0].ctypes.data
    draft = packing.Draft(make(buffer.pop(), links, end, keep), Exporter(), is_result=True)
    return not 0 <= draft.taken()[1].ctypes.data - start < 8 * LENGTH


class Camera:
    def __init__(self):
        self.frame = np.zeros(LENGTH)

    def read(self, link):
        self.frame += 1
        return LINKS[link](self.frame)
