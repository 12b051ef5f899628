"""The rows of models."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from tools.benchmark import measures, models, photos
from tools.benchmark.engines import TENSORFLOWS
from tools.benchmark.measures import Bench, step_time
from tools.benchmark.rows.row import ZRT, Row, zrt_only
from tools.benchmark.targets import at_most, faster, within
from tools.benchmark.work import scoring_work, workloads

MEAN_MODEL_TARGET = faster(1.4, *TENSORFLOWS)


def model_rows() -> Iterator[Row]:
    for name, model in models.MODELS.items():
        direct = ("onnxruntime",) * model.frozen
        for batch in model.batches:
            yield Row(
                f"{name}-{batch}",
                f"{model.title}, batch {batch}",
                partial(_model_time, name, batch),
                (
                    faster(1, *TENSORFLOWS),
                    within(1.05, "baseline"),
                    *(within(1.1, engine) for engine in direct),
                ),
                ("zrt", "baseline", *TENSORFLOWS, *direct),
                workers=1,
                model=name,
                averaged=model.frozen,
            )
    yield Row(
        "new-shape",
        "A small transformer's first call with a new length, against a known length's",
        partial(zrt_only, "new_shape_cost", module="region_work"),
        (at_most(2),),
        ZRT,
        "times",
        workers=1,
        model=models.SMALL_TRANSFORMER,
    )
    for key, what, measure, target, unit in [
        ("start", "time", measures.model_start_time, faster(3, "tf-local"), "seconds"),
        ("memory", "peak PSS", measures.model_start_memory, within(1, "tf-local"), "bytes"),
    ]:
        yield Row(
            f"resnet50-{key}",
            f"Launch to the first ResNet50 result: {what}",
            partial(_model_start, measure, "resnet50"),
            (target,),
            ("zrt", "tf-local"),
            unit,
            workers=1,
            model="resnet50",
        )


def photo_row() -> Row:
    return Row(
        "photos",
        f"Read, decode, resize and batch {photos.BATCH} JPEGs with tf.data",
        _photo_time,
        (within(1.25, "tf-local"),),
        ("zrt", "tf-local"),
        workers=1,
        model=photos.NAME,
    )


def scoring_rows(shrink: int) -> Iterator[Row]:
    rows = max(300_000 // shrink, 2)
    yield Row(
        "score-csv",
        "`zrt run` on a CSV file of 300,000 rows, from launch",
        partial(scoring_work.launch_time, rows),
        (faster(2, "tf-local"), within(1.5, "floor")),
        ("zrt", "floor", "tf-local"),
        package="pyarrow",
    )
    for what, title, most in [("memory", "Peak memory", 1.2), ("time", "Time", 11)]:
        yield Row(
            f"score-{what}",
            f"{title} of `zrt run` on 3,000,000 rows, against 300,000",
            partial(scoring_work.growth, what, rows),
            (at_most(most),),
            ZRT,
            "times",
            package="pyarrow",
        )


def gpu_rows(shrink: int) -> Iterator[Row]:
    yield Row(
        "gpu-products",
        "A chain of eight 8192² float32 products on a GPU, against plain PyTorch",
        partial(zrt_only, "gpu_products_cost", max(8192 // shrink, 8), module="region_work"),
        (at_most(1.1),),
        ZRT,
        "times",
    )
    for name, batch in [("resnet50", 1), ("resnet50", 16), ("transformer", 8), ("lstm", 16)]:
        yield Row(
            f"gpu-{name}-{batch}",
            f"{models.MODELS[name].title}, batch {batch}, on a GPU",
            partial(zrt_only, "gpu_model_time", name, batch, module="region_work"),
            engines=ZRT,
            model=name,
        )


def _model_arguments(name: str, batch: int, cache: Path) -> tuple[Path, Path, float]:
    files = models.graph_file(cache, name), models.samples_file(cache, name, batch)
    return *files, models.MODELS[name].tolerance


def _model_time(name: str, batch: int, bench: Bench) -> measures.Figures:
    return step_time(workloads.model, *_model_arguments(name, batch, bench.cache))(bench)


def _model_start(measure: Callable[..., float], name: str, bench: Bench) -> float:
    return measure(bench, *_model_arguments(name, 1, bench.cache))


def _photo_time(bench: Bench) -> measures.Figures:
    return step_time(workloads.photo_batches, models.graph_file(bench.cache, photos.NAME))(bench)
