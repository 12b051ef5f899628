"""Scoring a CSV file from the command line, against scripts that do the same."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tools.benchmark import timing, usage
from tools.benchmark.work.workloads import WrongResultError

_FEATURES, _BATCH_SIZE = 20, 4096
_WRITTEN_ROWS = 30_000

# Arrow reads all of the file, the model runs once on it, and Arrow writes the results.
_WITH_ARROW = """\
import sys
import numpy as np, pyarrow as pa, pyarrow.csv, zrt
model, file, out = sys.argv[1:]
options = pa.csv.ConvertOptions(column_types={"id": pa.string()})
table = pa.csv.read_csv(file, convert_options=options)
x = np.concatenate([batch.to_tensor().to_numpy() for batch in table.drop(["id"]).to_batches()])
with zrt.Session(graph=zrt.load_graph(model)) as session:
    y = session.run("y:0", {"x:0": x})
y = pa.Array.from_buffers(pa.float32(), len(y), [None, pa.py_buffer(y)])  # without pandas
pa.csv.write_csv(pa.Table.from_arrays([table["id"], y], ["id", "y"]), out)
"""
_WITH_PANDAS = """\
import sys
import pandas, tensorflow.compat.v1 as tf
model, file, out = sys.argv[1:]
table = pandas.read_csv(file, dtype={"id": str})
with tf.Graph().as_default(), tf.Session() as session:
    tf.import_graph_def(tf.GraphDef.FromString(open(model, "rb").read()), name="")
    y = session.run("y:0", {"x:0": table.drop(columns="id").to_numpy("float32")})
table[["id"]].assign(y=y).to_csv(out, index=False)
"""


def _weights() -> list[Any]:
    random = np.random.default_rng(0)
    shapes = [(_FEATURES, 64), (64, 64), (64, 1)]
    return [random.normal(0, 0.2, shape).astype(np.float32) for shape in shapes]


def _features(rows: int) -> Any:
    return np.random.default_rng(1).normal(size=(min(rows, _WRITTEN_ROWS), _FEATURES))


def _files(cache: Path, rows: int) -> list[str]:
    """The model, the input and the output. A long input repeats its features."""
    import zrt

    model, file = cache / "scoring.pb", cache / f"scoring-{rows}.csv"
    with zrt.Graph().as_default() as graph:
        layer = zrt.placeholder(np.float32, (None, _FEATURES), name="x")
        *hidden, last = _weights()
        for weights in hidden:
            layer = zrt.raw_ops.Relu(features=zrt.raw_ops.MatMul(a=layer, b=weights))
        layer = zrt.raw_ops.MatMul(a=layer, b=last)
        zrt.raw_ops.Squeeze(input=layer, squeeze_dims=[1], name="y")
    model.write_bytes(graph.as_graph_def().SerializeToString())
    if not file.exists():
        lines = [",".join(f"{value:.7f}" for value in row) for row in _features(rows)]
        with open(draft := file.with_suffix(".part"), "w") as text:
            text.write(",".join(["id", *(f"f{n}" for n in range(_FEATURES))]) + "\n")
            text.writelines(f"{row:08},{lines[row % len(lines)]}\n" for row in range(rows))
        draft.rename(file)
    return [str(model), str(file), str(cache / "scoring-out.csv")]


def _command(engine: str, files: list[str]) -> list[str]:
    if engine != "zrt":
        return [sys.executable, "-c", _WITH_ARROW if engine == "floor" else _WITH_PANDAS, *files]
    model, file, out = files
    options = ["--feed", file, "--keep", "id", "--batch-size", str(_BATCH_SIZE), "--out", out]
    return [sys.executable, "-m", "zrt", "run", model, *options]


def _check(out: str, rows: int) -> None:
    layer = _features(rows)
    *hidden, last = _weights()
    for weights in hidden:
        layer = np.maximum(layer @ weights, 0)
    found = np.loadtxt(out, delimiter=",", skiprows=1, quotechar='"', ndmin=2)
    expected = np.column_stack([np.arange(rows), np.resize(layer @ last, rows)])
    if found.shape != expected.shape or not np.allclose(found, expected, 0, 1e-4):
        raise WrongResultError(f"{out} does not have each id beside its result")
    Path(out).unlink()


def _launch_time(engine: str, files: list[str], rows: int) -> float:
    start = time.monotonic()
    subprocess.run(_command(engine, files), check=True)
    seconds = time.monotonic() - start
    _check(files[-1], rows)
    return seconds


def _peak_memory(files: list[str], rows: int) -> float:
    peak = usage.peak_memory_of(_command("zrt", files))
    _check(files[-1], rows)
    return peak


def launch_time(rows: int, bench: Any) -> float | dict[str, float]:
    files = _files(bench.cache, rows)
    samples = {e: partial(_launch_time, e, files, rows) for e in (bench.name, *bench.partners)}
    if bench.partners:
        return timing.take_turns(samples, bench.seconds)
    return timing.warm_median(samples[bench.name], bench.seconds)


def growth(what: str, rows: int, bench: Any) -> float:
    """Of "time" or "memory", with ten times the rows."""
    measure = partial(_launch_time, "zrt") if what == "time" else _peak_memory
    small, large = (measure(_files(bench.cache, count), count) for count in (rows, 10 * rows))
    return large / small
