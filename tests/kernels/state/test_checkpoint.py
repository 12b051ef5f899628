import os

import numpy as np
import pytest

from tests.formats import samples
from zrt.framework import errors
from zrt.framework.dtypes import FLOAT64, INT32
from zrt.kernels.context import Context, Scope, StepAbortedError, Store
from zrt.kernels.state import checkpoint


def text(value):
    return np.array(os.fsencode(value), object)


def texts(*values):
    return np.array([os.fsencode(value) for value in values], object)


@pytest.fixture
def context():
    return Context(Scope(Store(), Store()))


def test_a_sharded_save_as_a_saver_makes_it(tmp_path, context):
    parts = []
    for shard, spec in enumerate(["4 0,2", "4 2,2"]):
        base = text(tmp_path / "model_temp" / "part")
        parts.append(checkpoint.sharded_filename(base, np.int32(shard), np.int32(2)))
        values = [np.full(2, shard + 0.5), np.int32(shard)]
        checkpoint.save(parts[-1], texts("w", f"n{shard}"), texts(spec, ""), values)
    assert parts[1].item().endswith(b"part-00001-of-00002")
    prefix = text(tmp_path / "model")
    checkpoint.merge(np.stack(parts), prefix)
    shards = ["model.data-00000-of-00002", "model.data-00001-of-00002"]
    assert sorted(os.listdir(tmp_path)) == [*shards, "model.index"]
    w, n = checkpoint.restore(
        prefix, texts("w", "n1"), texts("4 1,2", ""), dtypes=[FLOAT64, INT32], context=context
    )
    assert (w.tolist(), n.tolist()) == ([0.5, 1.5], 1)
    whole = checkpoint.restore_whole(prefix, text("w"), dt=FLOAT64, context=context)
    assert whole.tolist() == [0.5, 0.5, 1.5, 1.5]


@pytest.mark.parametrize(
    ("name", "spec", "dtype", "error", "cause"),
    [
        ("v", "", FLOAT64, errors.NotFoundError, "has no tensor 'v'"),
        ("w", "", INT32, errors.InvalidArgumentError, "has type float64"),
        ("w", "3 0,2", FLOAT64, errors.InvalidArgumentError, "has shape"),
        ("w", "2 1,2", FLOAT64, errors.InvalidArgumentError, "does not fit"),
        ("w", "2 a", FLOAT64, errors.InvalidArgumentError, "is not a shape and slice"),
    ],
)
def test_a_restore_that_does_not_fit(tmp_path, context, name, spec, dtype, error, cause):
    samples.save(tmp_path / "model", w=[1.0, 2.0])
    with pytest.raises(error, match=cause):
        checkpoint.restore_slice(
            text(tmp_path / "model"), text(name), text(spec), dt=dtype, context=context
        )


def test_an_aborted_restore_stops(tmp_path, context):
    samples.save(tmp_path / "model", w=1.0)
    context.abort()
    with pytest.raises(StepAbortedError, match="was aborted"):
        checkpoint.restore_whole(text(tmp_path / "model"), text("w"), dt=FLOAT64, context=context)


def test_a_name_saved_twice_is_refused(tmp_path):
    with pytest.raises(errors.InvalidArgumentError, match="twice"):
        checkpoint.save(text(tmp_path / "model"), texts("w", "w"), texts("", ""), [1.0, 2.0])
    assert os.listdir(tmp_path) == []
