"""Making batches, in a worker process or, with no workers, in the client."""

from __future__ import annotations

import dataclasses
from collections.abc import MutableSequence
from typing import Any

import torch

from zrt.calls import journal
from zrt.streams.collate import stack_tensors
from zrt.streams.randomness import global_generators
from zrt.torch import internals, state


@dataclasses.dataclass
class Recipe:
    dataset: Any
    collate: Any
    is_batched: bool
    drop_last: bool
    initializer: Any = None

    @property
    def is_iterable(self) -> bool:
        return isinstance(self.dataset, torch.utils.data.IterableDataset)

    def iterate(self) -> Any:
        """For an iterable dataset: a function that gives its next batch."""
        given = self.dataset, self.is_batched, self.collate, self.drop_last
        return internals.iterable_fetcher(*given)

    def fetch(self, indices: Any, fields: MutableSequence[int] | memoryview) -> Any:
        """For any other. The journal's `fields` get the place of the item that is being made."""
        dataset, place = self.dataset, 0
        try:
            if not self.is_batched:
                items = dataset[indices]
            elif getattr(dataset, "__getitems__", None):
                items = dataset.__getitems__(indices)
            else:
                items = []
                for place, index in enumerate(indices, 1):
                    fields[journal.STEP] = place
                    items.append(dataset[index])
                fields[journal.STEP] = place = 0
            return self.collate(items)
        except Exception as error:
            error.add_note(f"It came from {describe(indices, place, self.is_batched)}.")
            if isinstance(error, StopIteration):  # it would look like the end of the pass
                raise RuntimeError("The dataset raised StopIteration.") from error
            raise
        finally:
            fields[journal.STEP] = 0


def describe(indices: Any, place: int, is_batched: bool) -> str:
    if not is_batched:
        return f"the dataset's item {indices!r:.200}"
    if place:
        return f"the dataset's item {list(indices)[place - 1]!r:.200}"
    return f"the batch of the dataset's items {indices!r:.200}"


class _Worker:
    """This process. It becomes a worker at its first task, since it may be a replacement."""

    recipe: Recipe
    count: int
    base_seed: int
    has_begun = False
    error: Exception | None = None  # of its start
    fetch: Any = None  # of an iterable dataset's pass


_worker = _Worker()


def install(recipe: Recipe, count: int, base_seed: int) -> None:
    global _worker
    _worker = _Worker()
    _worker.recipe, _worker.count, _worker.base_seed = recipe, count, base_seed


def _become(id: int, pipe_seed: int | None = None) -> None:
    recipe, is_new = _worker.recipe, not _worker.has_begun
    if is_new:
        _worker.has_begun = True
        internals.become_worker(id, _worker.count, _worker.base_seed, recipe.dataset)
        internals.stack_with(stack_tensors)
    internals.seed_pipe(recipe.dataset, pipe_seed)
    if is_new and recipe.initializer is not None:
        try:
            recipe.initializer(id)
        except Exception as error:
            _worker.error = error


def begin_pass(id: int, pipe_seed: int | None, generators: Any, reports: bool) -> Any:
    """It may set the global `generators`, and with `reports` it gives them."""
    _become(id, pipe_seed)
    if generators is not None:
        state.set_global_generators(generators)
    began_with = state.global_generators() if reports else None
    if _worker.recipe.is_iterable and _worker.error is None:
        try:
            _worker.fetch = _worker.recipe.iterate()
        except Exception as error:
            _worker.error = error
    return began_with


def make_batch(id: int, indices: Any, seed: int) -> list[Any]:
    """The list is empty at the end of an iterable dataset."""
    if not _worker.has_begun:
        if _worker.recipe.is_iterable:
            raise RuntimeError(f"DataLoader worker {id} exited unexpectedly, between two batches.")
        _become(id)
    if _worker.error is not None:
        raise _worker.error
    if _worker.recipe.is_iterable:
        try:
            return [_worker.fetch(indices)]
        except StopIteration:
            return []
    seed_batch(seed)
    return [_worker.recipe.fetch(indices, journal.own.fields)]


def seed_batch(seed: int) -> None:
    """`torch.initial_seed()` stays, since programs tell their workers apart by it."""
    initial = torch.initial_seed()
    global_generators.seed(seed, with_gpus=False)
    internals.set_initial_seed(initial)
