"""The user's own ways of pickling come first, and exceptions arrive whole."""

import copyreg
import dataclasses
import pickle
import threading
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from PIL import Image

import zrt
from zrt.values import exceptions, packing
from zrt.values.program.exporter import Exporter

MAKERS = {
    Exception: lambda kind: kind(),
    np.ndarray: lambda kind: np.ones(1 << 17).view(kind),
    np.ma.MaskedArray: lambda kind: kind([1]),
    threading.local: lambda kind: kind(),
    Image.Image: lambda kind: kind(),
    object: lambda kind: kind(),
}


def send(value):
    return packing.unpack(packing.Draft(value, Exporter()).copied())


@pytest.mark.parametrize("base", MAKERS)
@pytest.mark.parametrize("way", ["__reduce__", "__reduce_ex__", "copyreg", "ForkingPickler"])
def test_the_users_reducer_is_used(base, way):
    def reduce(*_):
        return str, ("reduced",)

    kind = type("Own", (base,), {way: reduce})
    if way == "copyreg":
        copyreg.pickle(kind, reduce)
    elif way == "ForkingPickler":
        copyreg.pickle(kind, lambda _: (str, ("second",)))
        ForkingPickler.register(kind, reduce)
    assert send([MAKERS[base](kind)]) == ["reduced"]


def test_a_read_only_array_arrives_writable_whatever_its_size():
    assert send(np.frombuffer(bytes(8))).flags.writeable
    assert send(np.frombuffer(bytes(1 << 20))).flags.writeable


class Slotted(Exception):
    __slots__ = ("__private", "code", "unset")

    def __init__(self, code, *, private):
        self.code, self.__private = code, private

    def __str__(self):
        return f"{self.code} {self.__private}"


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Locked(Exception):
    def __init__(self):
        self.lock, self.code = [threading.Event()], 3

    def __str__(self):
        return f"{len(self.lock)} lock"


ERRORS = [
    lambda: Slotted(3, private="x"),
    lambda: Frozen(3),
    Locked,
    lambda: np.exceptions.AxisError(3, 1),
]


def fail(make):
    raise make()


@pytest.mark.parametrize("make", ERRORS)
def test_an_exception_keeps_its_class_text_and_attributes(executor, make):
    error = executor.submit(fail, make).exception()
    assert isinstance(error, type(make())) and str(error) == str(make()) and repr(error)
    assert getattr(error, "code", None) == 3 or error.axis == 3


def test_an_exception_that_lost_an_attribute_can_be_pickled_again():
    error = packing.unpack(exceptions.pack(Locked(), Exporter()))
    assert str(pickle.loads(pickle.dumps(error))) == "1 lock"


def test_a_nodes_exception_keeps_its_slots(cluster):
    with zrt.Graph().as_default() as graph:
        node = zrt.py_func(lambda: np.zeros(3).sum(axis=2), [])
    with zrt.Session(cluster.target, graph=graph) as session:
        with pytest.raises(np.exceptions.AxisError) as caught:
            session.run(node)
        assert caught.value.axis == 2
