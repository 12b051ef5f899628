"""What the DataLoader's iterators share, and the one that has no workers."""

from __future__ import annotations

import collections
from typing import Any

from zrt.calls import journal
from zrt.framework.errors import InvalidArgumentError
from zrt.streams.randomness import derive, global_generators
from zrt.torch import state, worker
from zrt.torch.internals import BaseIterator
from zrt.torch.state import Progress

END: Any = object()


class Tracker:
    """What a loader knows of its latest pass. The iterator may be gone."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.is_finished = False


class Pass(BaseIterator):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        is_batched = loader.batch_sampler is not None
        self.recipe = worker.Recipe(self.dataset, loader.collate_fn, is_batched, loader.drop_last)
        self.is_iterable = self.recipe.is_iterable
        self.number = 0

    def begin(self, tracker: Tracker, saved: Progress | None) -> None:
        """The generators are as they were when the `saved` pass began."""
        self._tracker, progress = tracker, tracker.progress
        self._progress = progress
        progress.number, progress.base_seed = self.number, str(self.base_seed)
        self._again = collections.deque[tuple[int, Any]]()
        self._failed: int | None = None
        self._seed = derive(self.base_seed, self.number)
        progress.given = list(saved.given) if saved else []
        if saved is not None and not self.is_iterable:
            self._replay(saved)

    def _replay(self, saved: Progress) -> None:
        progress, pending, again = self._progress, set(saved.pending), []
        while progress.drawn < saved.drawn and (drawn := self.draw()) is not END:
            if drawn[0] in pending:
                again.append(drawn)
            else:
                progress.pending.pop()
        if (progress.drawn, progress.checksum) != (saved.drawn, saved.checksum):
            raise InvalidArgumentError(
                "The state does not fit this DataLoader: its sampler does not give the indices "
                "that it gave before. Put it as it was at the start of that pass, as with "
                "set_epoch(). If it is random, have it draw its order at its start, or from a "
                "torch.Generator in its attribute `generator`."
            )
        self._again.extend(again)

    def draw(self) -> Any:
        """The number and the indices of the next batch to make, or END."""
        if self._again:
            return self._again.popleft()
        try:
            indices = self.next_indices()
        except StopIteration:
            return END
        if self.is_iterable:
            return 0, indices
        self._progress.pending.append(number := self._progress.note_drawn(indices))
        return number, indices

    def seed_of(self, number: int) -> int:
        return derive(self._seed, number)

    def next_batch(self) -> Any:
        """A batch that fails stays pending until the reader goes on without it."""
        if self._failed is not None:
            self._progress.pending.remove(self._failed)
            self._failed = None
        if (batch := self.take()) is END:
            raise StopIteration
        return batch

    def take(self) -> Any:
        raise NotImplementedError

    def taking(self, number: int) -> None:
        self._failed = None if self.is_iterable else number

    def taken(self, worker: int) -> None:
        if self._failed is None:
            self._progress.given[worker] += 1
        else:
            self._progress.pending.remove(self._failed)
            self._failed = None


class LocalPass(Pass):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        if loader.timeout:
            raise AssertionError("A timeout needs num_workers > 0.")  # PyTorch's type
        self.shard_pipe()
        self._fetch = self.recipe.iterate() if self.is_iterable else None
        self._pin = self.pinner() if self.pins_memory else None

    def begin(self, tracker: Tracker, saved: Progress | None) -> None:
        super().begin(tracker, saved)
        if self._fetch is not None:
            self._generators = global_generators.save()
            skipped, self._progress.given = sum(self._progress.given), [0]
            if any(self.take() is END for _ in range(skipped)):
                raise too_short()

    def take(self) -> Any:
        if (drawn := self.draw()) is not END:
            self.taking(drawn[0])
            if (batch := self._make(*drawn)) is not END:
                self.taken(0)
                return batch if self._pin is None else self._pin(batch)
        self._tracker.is_finished = True
        return END

    def _make(self, number: int, indices: Any) -> Any:
        if self._fetch is not None:
            return self._iterate(self._fetch, indices)
        saved = global_generators.save()
        try:
            worker.seed_batch(self.seed_of(number))
            return self.recipe.fetch(indices, [0] * (journal.STEP + 1))
        finally:
            global_generators.restore(saved)

    def _iterate(self, fetch: Any, indices: Any) -> Any:
        """The dataset's random numbers do not depend on the reader's, or no resume could be exact.

        A generator that only the dataset draws from goes on as it does under PyTorch.
        """
        readers, before = global_generators.save(), self._generators
        global_generators.restore(before)
        try:
            return fetch(indices)
        except StopIteration:
            return END
        finally:
            self._generators = global_generators.save()
            states = zip(readers, before, self._generators, strict=True)
            global_generators.restore([new if own == old else own for own, old, new in states])


def too_short() -> InvalidArgumentError:
    return InvalidArgumentError(
        "The state does not fit this DataLoader: its dataset ends before the state's place."
    )


def progress_at_start(loader: Any) -> Progress:
    return Progress(state.layout_of(loader), state.own_generators(loader))
