"""All that the DataLoader needs of PyTorch's private API, and of Lightning's.

`tests/torch/test_loader.py` compares it with PyTorch's own, and so fails when one of these changes.
"""

from __future__ import annotations

import functools
import random
import traceback
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterDataPipe, MapDataPipe, _utils, dataloader, graph_settings

from zrt.torch import samplers

_LIGHTNINGS_SAVERS = [
    f"{package}.utilities.combined_loader" for package in ("lightning.pytorch", "pytorch_lightning")
]


class BaseIterator(dataloader._BaseDataLoaderIter):  # type: ignore[misc]
    """It draws its seeds and starts its sampler just as PyTorch's iterators do."""

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self.base_seed: int = self._base_seed
        given: Any = self._index_sampler  # type: ignore[has-type]
        self._index_sampler = sampler = samplers.leaner(given)
        if sampler is not given:
            self._sampler_iter = iter(sampler)

    def restart_sampler(self, loader: Any) -> None:
        self._reset(loader)

    def next_indices(self) -> Any:
        return self._next_index()

    def next_batch(self) -> Any:
        raise NotImplementedError

    def close(self) -> None:
        """End its workers, if it has any."""

    def _shutdown_workers(self) -> None:
        """Private, but many programs call it."""
        self.close()

    def _next_data(self) -> Any:
        return self.next_batch()

    @property
    def dataset(self) -> Any:
        return self._dataset

    @property
    def pipe_seed(self) -> int | None:
        """What all workers seed a DataPipe with."""
        return self._shared_seed  # type: ignore[no-any-return]

    @property
    def pins_memory(self) -> bool:
        return bool(self._pin_memory)

    def pinner(self) -> Any:
        """A function that pins a batch, on any thread."""
        return functools.partial(_pin, torch.accelerator.current_device_index())

    def shard_pipe(self) -> None:
        if isinstance(self._dataset, IterDataPipe | MapDataPipe):
            graph_settings.apply_sharding(self._dataset, self._world_size, self._rank)

    def initializer(self, given: Any) -> Any:
        """The `worker_init_fn`, after the sharding of a DataPipe."""
        if not isinstance(self._dataset, IterDataPipe | MapDataPipe):
            return given
        shard = dataloader._sharding_worker_init_fn
        return functools.partial(shard, given, self._world_size, self._rank)


def _pin(device: int, batch: Any) -> Any:
    torch.accelerator.set_device_index(device)
    return _utils.pin_memory.pin_memory(batch)


def become_worker(id: int, count: int, base_seed: int, dataset: Any) -> None:
    """With the seeds that PyTorch's worker has."""
    torch.set_num_threads(1)
    random.seed(seed := base_seed + id)
    # For each kind of device, `torch.manual_seed` formats the whole stack.
    (torch if torch.accelerator.current_accelerator() else torch.default_generator).manual_seed(
        seed
    )
    np.random.seed(_utils.worker._generate_state(base_seed, id))
    info = _utils.worker.WorkerInfo(id=id, num_workers=count, seed=seed, dataset=dataset)
    _utils.worker._worker_info = info


def seed_pipe(dataset: Any, seed: int | None) -> None:
    if isinstance(dataset, IterDataPipe):
        graph_settings.apply_random_seed(dataset, torch.Generator().manual_seed(seed))


def iterable_fetcher(dataset: Any, is_batched: bool, collate: Any, drop_last: bool) -> Any:
    return _utils.fetch._IterableDatasetFetcher(dataset, is_batched, collate, drop_last).fetch


def stack_with(stack: Any) -> None:
    """Have `default_collate` stack dense tensors with this, not in torch's shared memory."""
    functions, own = _utils.collate.default_collate_fn_map, _utils.collate.collate_tensor_fn

    def collate_tensors(batch: Any, *, collate_fn_map: Any = None) -> Any:
        if batch[0].is_nested or batch[0].layout is not torch.strided:
            return own(batch, collate_fn_map=collate_fn_map)
        return stack(batch)

    if functions.get(torch.Tensor) is own:
        functions[torch.Tensor] = collate_tensors


def set_initial_seed(seed: int) -> None:
    """Change what `torch.initial_seed` gives, and nothing else. It is the state's first field."""
    state = torch.get_rng_state()
    state.numpy()[:8] = np.frombuffer(seed.to_bytes(8, "little"), np.uint8)
    torch.set_rng_state(state)


def is_saved_by_lightning() -> bool:
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return any(name in _LIGHTNINGS_SAVERS for name in modules)
