"""Datasets built from their kernels, with Python functions in place of a graph's."""

import os
import threading

import numpy as np

from tests.kernels.state.steps import Step
from zrt import errors
from zrt.kernels.data import mapping, sources
from zrt.kernels.data.reader import Reader

i64 = np.int64


def text(value):
    return np.array(os.fsencode(value), object)


def count(stop):
    return sources.range_dataset(i64(0), i64(stop), i64(1))


def mapped(dataset, function, calls=None):
    def f(context, args):
        context.check()
        return [function(*args)]

    return mapping.map_dataset(dataset, [], calls and i64(calls), f=f, context=Step().context)


def read_all(dataset):
    """Each element as plain values, or its error."""
    step, found = Step(), []
    reader = Reader(dataset, step.scope)
    for _ in range(10_000):
        try:
            element = reader.read(step.context)
        except errors.OpError as error:
            found.append(error)
            continue
        if element is None:
            return found
        values = [value.tolist() for value in element]
        found.append(values if values[1:] else values[0])
    raise AssertionError(f"the dataset does not end: {found[-1]}")


def data_threads():
    return [thread for thread in threading.enumerate() if thread.name == "zrt-data"]
