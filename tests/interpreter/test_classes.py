"""Classes that no module has are the same in an interpreter."""

import contextvars
import dataclasses
import enum
import functools
import threading

import pytest

import zrt
from zrt import errors


def test_slots_stay_slots(session):
    @dataclasses.dataclass(slots=True)
    class Point:
        x: int

    y = zrt.py_func(lambda: (Point(1), hasattr(Point(1), "__dict__")), [])
    assert session.run(y) == (Point(1), False)


def test_a_field_with_no_default_still_has_none(session):
    kind = dataclasses.make_dataclass("Kind", ["x"])
    y = zrt.py_func(lambda: dataclasses.fields(kind)[0].default is dataclasses.MISSING, [])
    assert session.run(y)


def test_the_hooks_that_made_a_class_do_not_run_again(session):
    names = []

    class Registering(type):
        def __init__(cls, *arguments, **_):
            names.append(cls.label)

    class Plugin(metaclass=Registering):
        label = "plugin"

        def __init_subclass__(cls, *, kind):
            names.append(kind)

    class Reader(Plugin, kind="input"):
        label = "reader"

    def add_one():
        class Writer(Reader, kind="output"):
            label = "writer"

        return names

    assert session.run(zrt.py_func(add_one, [])) == [*names, "output", "writer"]


def test_the_members_of_an_enum_keep_their_attributes(session):
    class Planet(enum.Enum):
        EARTH = HOME = 6, 1

        def __init__(self, mass, moons):
            self.moons = moons

    assert session.run(zrt.py_func(lambda: (Planet["HOME"].moons, Planet.EARTH), [])) == (
        1,
        Planet.EARTH,
    )


def test_an_object_with_a_lock_gets_a_new_one(session):
    depth = contextvars.ContextVar("depth", default=2)

    class Guarded:
        def __init__(self):
            self.lock = threading.Lock()

        @functools.cached_property
        def value(self):
            with self.lock:
                return depth.get()

    guarded = Guarded()
    value, returned = session.run(zrt.py_func(lambda: (guarded.value, guarded), []))
    assert value == returned.value == 2 and not returned.lock.locked()


def test_what_only_this_process_can_use_is_refused(graph):
    event = threading.Event()
    with pytest.raises(errors.InvalidArgumentError, match=r"cannot pickle '_thread\.lock'"):
        zrt.py_func(event.set, [])
    with open(__file__) as file, pytest.raises(errors.InvalidArgumentError, match="open file"):
        zrt.py_func(lambda: file.readline(), [])


def test_an_error_of_a_class_in_rust_keeps_its_class(session):
    core = pytest.importorskip("pydantic_core")
    y = zrt.py_func(lambda: core.SchemaValidator({"type": "int"}).validate_python("x"), [])
    with pytest.raises(core.ValidationError, match="valid integer") as caught:
        session.run(y)
    assert isinstance(caught.value, errors.UnknownError) and caught.value.error_count() == 1
