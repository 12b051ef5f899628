"""Starting a DataLoader's workers as PyTorch would have started them."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from functools import partial
from typing import Any

from zrt.calls.forking.fork import PlainFork
from zrt.calls.forking.threads import openblas_at_rest
from zrt.calls.forking.unsafe import UnsafeFork
from zrt.calls.interpreter.main import prepare
from zrt.calls.launch.local import LocalLauncher
from zrt.calls.launch.template import Template, TemplateArguments
from zrt.calls.owner.runtime import Runtime
from zrt.calls.packer import Packer
from zrt.values.program.exporter import Exporter


def new_runtime(count: int, context: Any, install: partial[None]) -> Runtime:
    """Each process is a place of its own, and has what `install` does."""
    prepare()  # once here, and not in each pass's template
    method = (context or multiprocessing).get_start_method(allow_none=True)
    is_plain = (method or multiprocessing.get_all_start_methods()[0]) == "fork"
    launcher = _PlainLauncher(count, install) if is_plain else LocalLauncher(count, method)
    launcher.reseeds = False  # a dataset's workers may count on drawing the same order of shards
    places = tuple(f"/job:loader/replica:0/task:{id}" for id in range(count))
    launcher.places = launcher.places_on_one_host = places
    return Runtime(launcher) if is_plain else Runtime(launcher, install.func, install.args)


class _PlainLauncher(LocalLauncher):
    """What PyTorch forks may have threads, a GPU, and a dataset that cannot be pickled."""

    def __init__(self, size: int, install: Callable[[], object]) -> None:
        super().__init__(size)
        self._install = install

    def _start_template(self, arguments: TemplateArguments, packer: Packer, *_: Any) -> Template:
        packer.exporter = Exporter()
        packer.exporter.namespaces.shares_script = True
        self.kind = "fork"
        try:
            with openblas_at_rest(), PlainFork(self._install) as fork:
                return Template(arguments, fork=fork)
        except UnsafeFork as error:
            raise OSError(f"The DataLoader's workers could not be started: {error}.") from None
