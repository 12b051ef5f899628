"""PyTorch's DataLoader, on zrt's processes and shared memory."""

from __future__ import annotations

import contextlib
from typing import Any, TypeVar

import torch

from zrt.streams.randomness import global_generators
from zrt.torch import internals, state
from zrt.torch.parallel import ParallelPass
from zrt.torch.passes import LocalPass, Pass, Tracker, progress_at_start
from zrt.torch.state import Progress

T_co = TypeVar("T_co", covariant=True)


class DataLoader(torch.utils.data.DataLoader[T_co]):  # type: ignore[misc]
    """It takes PyTorch's arguments, and gives the same batches in the same order.

    Random transforms follow from the seed and the batch's number, for any number of workers.
    """

    # It has no `__init__` of its own: Lightning and others copy a loader by that signature.
    _iterator: Any  # of persistent workers. Lightning ends them by setting it to None
    _tracker: Tracker | None = None
    _saved: Progress | None = None

    def __iter__(self) -> Pass:
        saved, self._saved = self._saved, None
        if saved is None or saved.global_generators is None:
            return self._begin(saved)
        own = global_generators.save()
        try:
            return self._begin(saved)
        finally:
            global_generators.restore(own)

    def _begin(self, saved: Progress | None) -> Pass:
        is_persistent = self.persistent_workers and self.num_workers > 0
        iterator, self._iterator = self._iterator, None
        if saved is not None:
            if iterator is not None:
                iterator.close()
            iterator = self._stand_in(saved) if saved.number else None
            state.set_own_generators(self, saved.own_generators)
            if saved.global_generators is not None:
                state.set_global_generators(saved.global_generators)
        progress = progress_at_start(self)
        progress.global_generators = state.global_generators()
        if iterator is None:
            iterator = self._new_iterator()
        else:
            iterator.number += 1
        if self.num_workers or iterator.number:
            iterator.restart_sampler(self)
        iterator.begin(tracker := Tracker(progress), saved)
        self._tracker, self._iterator = tracker, iterator if is_persistent else None
        return iterator  # type: ignore[no-any-return]

    def _new_iterator(self) -> Pass:
        self.check_worker_number_rationality()
        return ParallelPass(self) if self.num_workers else LocalPass(self)

    def _stand_in(self, saved: Progress) -> Pass:
        """For the iterator of persistent workers, after the passes before the saved one."""
        own = global_generators.save()
        iterator = self._new_iterator()
        global_generators.restore(own)
        iterator.number, iterator.base_seed = saved.number - 1, int(saved.base_seed)
        return iterator

    def state_dict(self) -> dict[str, Any]:
        """Where the latest pass stands, as plain JSON values. After its end, the next is due."""
        tracker = self._tracker
        if self._saved is not None:
            return state.save(self._saved)
        if tracker is not None and not self._has_ended(tracker):
            return state.save(tracker.progress)
        progress = progress_at_start(self)
        if tracker is not None and self._iterator is not None:
            progress.number = tracker.progress.number + 1
            progress.base_seed = tracker.progress.base_seed
        return state.save(progress)

    def _has_ended(self, tracker: Tracker) -> bool:
        """Lightning never asks past the length. It would take an empty rest for its next epoch."""
        progress = tracker.progress
        with contextlib.suppress(TypeError, NotImplementedError):  # it has no length
            given = progress.drawn - len(progress.pending) + sum(progress.given)
            if internals.is_saved_by_lightning() and given >= len(self):
                return True
        return tracker.is_finished

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The next pass goes on from that state."""
        self._saved = state.load(state_dict, self)
