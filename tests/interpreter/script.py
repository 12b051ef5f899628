"""What a script holds, used from its functions. test_scripts.py runs it; it has no main guard."""

import dataclasses
import enum
import functools
import importlib
import multiprocessing
import sys
import threading
import typing
from pathlib import Path

import numpy as np

import zrt

SCALE = 2
calls = 0
seen = []
lock = threading.Lock()
local = threading.local()


class Colour(enum.Enum):
    RED = 1


class Pair(typing.NamedTuple):
    left: int
    right: int


@dataclasses.dataclass
class Point:
    x: int
    tags: list = dataclasses.field(default_factory=list)

    def scaled(self):
        return self.x * SCALE


class Base:
    made = 0

    def __init__(self):
        Base.made += 1


class Derived(Base):
    def __init__(self):
        super().__init__()


def traced(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        wrapper.calls += 1
        return function(*arguments)

    wrapper.calls = 0
    return wrapper


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@functools.singledispatch
def kind(value):
    return "other"


kind.register(Point, lambda value: "point")


@traced
def square(n):
    return n * n * SCALE


def count():
    global calls
    with lock:
        calls += 1
        local.value = calls
        seen.append(calls)


def in_pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map(square, [3]), pool.apply(Point, [1])


def run(function, *inputs, **options):
    feeds = {zrt.placeholder(zrt.Object): value for value in inputs}
    return session.run(zrt.py_func(function, list(feeds), **options), feeds)


session = zrt.Session(sys.argv[1], zrt.constant(0).graph)
assert kind(1) == "other"
assert run(lambda: (fibonacci(80), kind(Point(1)), square(2), square.calls)) == (
    23416728348467685,
    "point",
    8,
    1,
)
assert run(lambda: (Colour.RED, Pair(1, 2), Point(3), square)) == (
    Colour.RED,
    Pair(1, 2),
    Point(3),
    square,
)
assert run(lambda point: (type(point) is Point, point.scaled()), Point(4)) == (True, 8)
assert run(in_pool) == ([18], Point(1))
assert [run(lambda: Derived().made) for _ in range(2)] == [1, 2] and Base.made == 0
assert run(np.vectorize(square), [1, 2]).tolist() == [2, 8]

# Functions share the globals, wherever their nodes would have gone.
run(count), run(count)
assert run(lambda: (calls, seen, local.value)) == (2, [1, 2], 2)

# An instance goes from one interpreter to another that has never seen its class.
with zrt.device("/task:1"):
    made = zrt.py_func(lambda: Point(5), [])
with zrt.device("/task:2"):
    assert session.run(zrt.py_func(lambda point: point.scaled(), [made])) == 10

old = zrt.py_func(lambda: SCALE, [])
SCALE = 3
with zrt.device("/task:0"):
    new = zrt.py_func(lambda: Point(1).scaled(), [])
assert [session.run(node) for node in (old, new, old)] == [2, 3, 2]

# A module's state keeps its functions together, and an edit never goes unnoticed.
sys.dont_write_bytecode = True
sys.path.insert(0, "")
source = "items = []\ndef add(): items.append({})\ndef total(): return sum(items)\n"
Path("beside.py").write_text(source.format(1))
import beside  # noqa: E402

session.run([zrt.py_func(beside.add, [], []) for _ in range(3)])
assert run(beside.total) == 3
Path("beside.py").write_text(source.format(1000))
importlib.reload(beside)
try:
    sys.exit(f"An old module gave {run(beside.total)}.")
except zrt.errors.FailedPreconditionError as error:
    assert "'beside' was edited and reloaded" in error.message
session = zrt.Session(sys.argv[1], old.graph)
assert run(lambda: beside.add() or beside.total()) == 1000

# The session is never closed, and this file is.
files = []
run(lambda: files.append(open("unclosed.txt", "w")) or files[0].write("all of it"))  # noqa: SIM115
