import os

import numpy as np
import pytest

import zrt


@pytest.fixture
def joblib(cluster):
    joblib = pytest.importorskip("joblib")
    zrt.register_joblib()
    with joblib.parallel_config(backend="zrt", target=cluster.target):
        yield joblib


def test_joblib_runs_in_other_processes_and_nested_work_stays_in_them(joblib):
    def outer(n):
        inner = joblib.Parallel(n_jobs=2)(joblib.delayed(os.getpid)() for _ in range(3))
        return n, {os.getpid(), *inner}

    numbers, pids = zip(*joblib.Parallel(2)(map(joblib.delayed(outer), range(50))), strict=True)
    assert numbers == tuple(range(50))
    assert all(len(own) == 1 and os.getpid() not in own for own in pids)
    with pytest.raises(ZeroDivisionError, match="by zero"):
        joblib.Parallel(2)(joblib.delayed(divmod)(1, n) for n in (1, 0, 1))


def test_joblib_gives_its_processes_an_initializer_and_a_thread_limit(joblib, cluster):
    def read():
        return set(joblib.Parallel(2)(map(joblib.delayed(os.getenv), names)))

    names = ["ZRT_TEST_WORD", "OMP_NUM_THREADS"] * 4
    setup = {"initializer": lambda word: os.environ.update(ZRT_TEST_WORD=word), "initargs": ["hi"]}
    with joblib.parallel_config("zrt", target=cluster.target, inner_max_num_threads=3, **setup):
        assert read() == {"hi", "3"}
    assert None in read()


@pytest.mark.slow
def test_a_grid_search_gives_its_serial_result(joblib):
    selection = pytest.importorskip("sklearn.model_selection")
    from sklearn.linear_model import Ridge

    features = np.random.default_rng(0).normal(size=(5000, 10))
    targets, grid = np.sin(features).sum(axis=1), {"alpha": [0.1, 100, 10_000]}
    serial, parallel = (
        selection.GridSearchCV(Ridge(), grid, n_jobs=n).fit(features, targets) for n in (1, 2)
    )
    scores = [search.cv_results_["mean_test_score"] for search in (serial, parallel)]
    np.testing.assert_allclose(*scores, rtol=1e-12)


def test_dask_graphs_give_their_values_and_their_errors(executor):
    dask = pytest.importorskip("dask")
    graph = {"a": 1, "b": (np.add, "a", 2), "c": "b", "d": (sum, ["a", "c"]), "e": (divmod, 1, 0)}
    assert executor.dask_get(graph, ["d", ["a", "c"]]) == (4, (1, 3))
    with pytest.raises(ZeroDivisionError, match="by zero"):
        dask.delayed(abs)(dask.delayed(divmod)(1, 0)).compute(scheduler=executor.dask_get)


@pytest.mark.slow
def test_dask_arrays_and_frames_give_their_serial_results(executor):
    arrays, frames = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
    x = arrays.random.default_rng(0).random((1000, 1000), chunks=250)
    frame = frames.from_dask_array(x[:, :2], columns=["a", "b"])
    for job in ((x + x.T).mean(axis=0), frame.groupby(frame.a > 0.5).b.sum()):
        assert np.array_equal(
            job.compute(scheduler=executor.dask_get), job.compute(scheduler="sync")
        )


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [(600, 100), (200, 50)])
def test_dask_stores_into_an_array_of_the_client(executor, chunks):
    arrays, target = pytest.importorskip("dask.array"), np.zeros((600, 100))
    arrays.store(arrays.ones(target.shape, chunks=chunks) + 1, target, scheduler=executor.dask_get)
    assert (target == 2).all()
