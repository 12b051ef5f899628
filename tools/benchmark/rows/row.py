"""A row of the benchmark: its work, its engines and its targets."""

import importlib
from typing import Any, NamedTuple

from tools.benchmark.engines import GRAPH_ENGINES
from tools.benchmark.measures import Measure
from tools.benchmark.targets import Target

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
ZRT = ("zrt",)


class Row(NamedTuple):
    """`fresh` asks for a cluster with no memory left by earlier rows."""

    name: str
    title: str
    measure: Measure
    targets: tuple[Target, ...] = ()
    engines: tuple[str, ...] = GRAPH_ENGINES
    unit: str = "seconds"
    workers: int = 2
    fresh: bool = False
    partners: tuple[str, ...] = ()  # engines that its `measure` runs in turns with zrt
    model: str | None = None
    group: str = ""
    averaged: bool = False  # it counts towards MEAN_MODEL_TARGET
    package: str | None = None  # one that it needs beside the engine's


def size_name(size: int) -> str:
    unit, name = max(pair for pair in [(KIB, "KiB"), (MIB, "MiB"), (GIB, "GiB")] if pair[0] <= size)
    return f"{size // unit} {name}"


def size_key(size: int) -> str:
    return size_name(size).replace(" ", "").lower()


def zrt_only(function: str, *arguments: Any, module: str = "zrt_only") -> Any:
    """Imported late, so that zrt adds nothing to a peer's memory."""
    return getattr(importlib.import_module(f"tools.benchmark.work.{module}"), function)(*arguments)
