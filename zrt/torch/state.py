"""A DataLoader's saved state. It is a stored format, which docs/streams.md describes.

A sampler cannot be saved, so a resume sets the generators as they were at the start of the pass,
and draws the indices again. A checksum tells whether they are the same.
"""

from __future__ import annotations

import array
import base64
import random
import zlib
from typing import Any

import msgspec
import numpy as np
import torch

from zrt.framework.errors import InvalidArgumentError
from zrt.streams.state import check_format

FORMAT = "zrt.torch.DataLoader"
VERSION = 1


class Progress(msgspec.Struct):
    """Of one pass."""

    layout: dict[str, Any]
    own_generators: list[str]  # of the loader and its samplers, at the start of the pass
    global_generators: dict[str, Any] | None = None  # likewise. None if the pass has not begun
    number: int = 0  # among the passes of persistent workers
    base_seed: str = ""  # some readers of JSON round long numbers
    # Of a dataset with indices:
    drawn: int = 0  # how many batches the sampler has given
    pending: list[int] = []  # those of them that the reader has not had
    checksum: int = 0
    # Of an iterable one, for each worker:
    given: list[int] = []
    worker_generators: list[dict[str, Any] | None] = []

    def note_drawn(self, indices: Any) -> int:
        self.checksum = zlib.crc32(_bytes_of(indices), self.checksum)
        self.drawn += 1
        return self.drawn - 1


def _bytes_of(indices: Any) -> bytes:
    """What is the same in every run. An object's address is not."""
    if isinstance(indices, torch.Tensor | np.ndarray | np.generic):
        indices = indices.tolist()
    if not isinstance(indices, list | tuple):
        return repr(indices).encode() if isinstance(indices, int | float | str | bytes) else b"?"
    try:
        return array.array("q", indices).tobytes()
    except (TypeError, OverflowError):
        return b",".join(map(_bytes_of, indices))


def layout_of(loader: Any) -> dict[str, Any]:
    """What a state must agree with."""
    dataset = loader.dataset
    layout = {"batch_size": loader.batch_size, "drop_last": bool(loader.drop_last)}
    if isinstance(dataset, torch.utils.data.IterableDataset):
        return layout | {"num_workers": int(loader.num_workers)}
    length = len(dataset) if hasattr(dataset, "__len__") else None
    return layout | {"length": length, "generators": len(_generators_of(loader))}


def save(progress: Progress) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        **msgspec.json.decode(msgspec.json.encode(progress)),
    }


def load(state: Any, loader: Any) -> Progress:
    check_format(state, FORMAT, VERSION)
    try:
        progress = msgspec.convert(dict(state), Progress)
    except msgspec.ValidationError as error:
        raise InvalidArgumentError(f"The state is damaged: {error}.") from error
    if progress.layout != (layout := layout_of(loader)):
        raise InvalidArgumentError(
            f"The state does not fit this DataLoader: it has {progress.layout}, and the loader "
            f"has {layout}."
        )
    return progress


def _generators_of(loader: Any) -> list[Any]:
    holders = [loader, loader.sampler, loader.batch_sampler]
    for _ in range(2):  # a sampler may wrap another
        holders += [getattr(holder, "sampler", None) for holder in holders]
    found = (getattr(holder, "generator", None) for holder in holders)
    return list({id(one): one for one in found if isinstance(one, torch.Generator)}.values())


def own_generators(loader: Any) -> list[str]:
    return [_text(generator.get_state().numpy()) for generator in _generators_of(loader)]


def set_own_generators(loader: Any, states: list[str]) -> None:
    for generator, text in zip(_generators_of(loader), states, strict=True):
        generator.set_state(torch.from_numpy(_array(text, "u1")))


def global_generators() -> dict[str, Any]:
    version, words, gauss = random.getstate()
    of_numpy: Any = np.random.get_state(legacy=False)
    is_usual = of_numpy["bit_generator"] == "MT19937"
    return {
        "torch": _text(torch.get_rng_state().numpy()),
        "random": [version, _text(np.array(words, "<u4")), gauss],
        "numpy": is_usual
        and [
            _text(of_numpy["state"]["key"].astype("<u4")),
            int(of_numpy["state"]["pos"]),
            of_numpy["has_gauss"],
            of_numpy["gauss"],
        ],
    }


def set_global_generators(states: dict[str, Any]) -> None:
    torch.set_rng_state(torch.from_numpy(_array(states["torch"], "u1")))
    version, words, gauss = states["random"]
    random.setstate((version, tuple(_array(words, "<u4").tolist()), gauss))
    if states["numpy"]:
        key, position, has_gauss, gauss = states["numpy"]
        np.random.set_state(("MT19937", _array(key, "<u4"), position, has_gauss, gauss))


def _text(values: Any) -> str:
    return base64.b64encode(values.tobytes()).decode()


def _array(text: str, dtype: str) -> Any:
    return np.frombuffer(base64.b64decode(text), dtype).copy()
