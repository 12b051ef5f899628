"""One pass over a dataset with two workers, by each data loader. Every pass has a new loader."""

import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tools.benchmark import photos, timing, usage
from tools.benchmark.measures import Bench
from tools.benchmark.work.workloads import WrongResultError

_PHOTOS = 64
_MEMORY = """\
import sys
from tools.benchmark.work import loader_work
loader_work.read_paths(sys.argv[1], int(sys.argv[2]))
"""


class Dataset:
    """An item is an array and its index. For PyTorch's users, `wrap` makes a tensor of it."""

    batch: int

    def __init__(self, count: int, cache: Path, wrap: Callable[[Any], Any]) -> None:
        self.count, self.wrap = count, wrap

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:  # Grain asks for one that is the same in each run
        return f"{type(self).__name__}({self.count})"


class Jpegs(Dataset):
    batch = 64

    def __init__(self, count: int, cache: Path, wrap: Callable[[Any], Any]) -> None:
        super().__init__(count, cache, wrap)
        self.files = photos.write(cache / "jpegs", _PHOTOS)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        import simplejpeg

        pixels = simplejpeg.decode_jpeg(self.files[index % _PHOTOS].read_bytes())
        planes = pixels[: photos.SIDE, : photos.SIDE].transpose(2, 0, 1)
        return self.wrap(np.multiply(planes, np.float32(1 / 255), order="C")), index


class Tensors(Dataset):
    batch = 8

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.wrap(np.full(1 << 20, index, np.float32)), index


class Rows(Dataset):
    batch = 128

    def __init__(self, count: int, cache: Path, wrap: Callable[[Any], Any]) -> None:
        super().__init__(count, cache, wrap)
        self.rows = wrap(np.random.default_rng(0).random((count, 32), np.float32))

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.rows[index], index


class Paths(Dataset):
    batch = 256

    def __init__(self, count: int, cache: Path, wrap: Callable[[Any], Any]) -> None:
        super().__init__(count, cache, wrap)
        self.paths = [f"/data/train/class{n % 1000:04}/image{n:08}.jpg" for n in range(count)]

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return len(self.paths[index]), index


def _torch(dataset: Any) -> Iterable[Any]:
    import torch

    return torch.utils.data.DataLoader(dataset, dataset.batch, shuffle=True, num_workers=2)


def _zrt(dataset: Any) -> Iterable[Any]:
    import zrt.torch

    return zrt.torch.DataLoader(dataset, dataset.batch, shuffle=True, num_workers=2)


def _stream(dataset: Any) -> Iterable[Any]:
    import zrt

    indices = zrt.stream(range(len(dataset))).shuffle()
    return indices.map(dataset.__getitem__, workers=2).batch(dataset.batch)


def _grain(dataset: Any) -> Iterable[Any]:
    """With threads: its processes import the program anew in each pass, which takes longer."""
    import grain

    batches = grain.MapDataset.source(dataset).shuffle(seed=0).batch(dataset.batch)
    return batches.to_iter_dataset(grain.ReadOptions(num_threads=2, prefetch_buffer_size=4))


def _ray_data(dataset: Any) -> Iterable[Any]:
    """On a cluster that is running already."""
    import ray.data

    def load(indices: dict[str, Any]) -> dict[str, Any]:
        return {"x": np.stack([dataset[index][0] for index in indices["data"]]), **indices}

    order = np.array_split(np.random.permutation(len(dataset)), min(16, len(dataset)))
    loaded = ray.data.from_numpy(order).map_batches(load, batch_size=dataset.batch)
    return ((one["x"], one["data"]) for one in loaded.iter_batches(batch_size=dataset.batch))


_LOADERS = {
    "zrt": _zrt,
    "zrt-stream": _stream,
    "torch": _torch,
    "grain": _grain,
    "ray-data": _ray_data,
}


def _dataset(engine: str, kind: type[Dataset], count: int, cache: Path) -> Any:
    if engine in ("zrt", "torch"):
        import torch

        return kind(count, cache, torch.from_numpy)
    return kind(count, cache, np.asarray)


def _prepare(kind: type[Dataset], count: int, bench: Bench) -> tuple[Any, Any]:
    if bench.name == "ray-data" and "ray" not in sys.modules:
        import ray.data

        from tools.benchmark.engines.ray_actors import start_ray

        start_ray(bench.workers, bench)
        ray.data.DataContext.get_current().enable_progress_bars = False
    dataset = _dataset(bench.name, kind, count, bench.cache)
    return dataset, partial(_LOADERS[bench.name], dataset)


def _check(dataset: Any, values: Any, indices: Any) -> None:
    if not np.array_equal(values[-1], dataset[int(indices[-1])][0]):
        raise WrongResultError("an item is not the dataset's")


def _one_pass(dataset: Any, load: Callable[[], Iterable[Any]]) -> float:
    seen, start = [], time.perf_counter()
    for values, indices in load():
        seen.append(np.array(indices.tolist(), np.int64))
        last = values, indices
    took = time.perf_counter() - start
    _check(dataset, *last)
    if not np.array_equal(np.sort(np.concatenate(seen)), np.arange(len(dataset))):
        raise WrongResultError("items were lost or repeated")
    return took


def pass_time(kind: type[Dataset], count: int, bench: Bench) -> float:
    return timing.warm_median(partial(_one_pass, *_prepare(kind, count, bench)), 5 * bench.seconds)


def first_batch_time(kind: type[Dataset], count: int, bench: Bench) -> float:
    dataset, load = _prepare(kind, count, bench)

    def sample() -> float:
        start = time.perf_counter()
        batch = next(batches := iter(load()))
        took = time.perf_counter() - start
        del batches
        _check(dataset, *batch)
        return took

    return timing.warm_median(sample, 3 * bench.seconds)


def read_paths(engine: str, count: int) -> None:
    dataset = _dataset(engine, Paths, count, Path())
    _one_pass(dataset, partial(_LOADERS[engine], dataset))


def peak_memory(count: int, bench: Bench) -> float:
    return usage.peak_memory_of([sys.executable, "-c", _MEMORY, bench.name, str(count)])
