"""A user's module, whose variables module_user.py sets."""

import os
import sqlite3
import types

import numpy as np

SCALE = 1
EDITED = "old"
MODEL = None
MISSING = object()
PATHS = {"here": os.path.dirname(__file__), "missing": MISSING}
SETTINGS = types.SimpleNamespace(depth=1)
DATABASE = sqlite3.connect(":memory:")
GENERATOR = np.random.default_rng()
handlers = {}
seen = []
calls = 0


class Limits:
    most: int = 1
    least: int


def describe():
    return SCALE, MODEL, SETTINGS.depth, Limits.most


def load():
    global MODEL
    MODEL = "loaded"


def handle(name, table=handlers):
    return table is handlers and handlers[name]()


def uses_own_objects(value=MISSING):
    return value is MISSING is PATHS["missing"], DATABASE.execute("select 1").fetchone()


def recorder(item):
    def record():
        global calls
        calls += 1

    return record, lambda: seen.append(item)


def history():
    return calls, seen


def edited():
    return EDITED


def draw():
    return GENERATOR.random()


class Drawer:
    def draw(self):
        return draw()
