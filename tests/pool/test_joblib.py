import os
import pickle
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import zrt

joblib = pytest.importorskip("joblib")
Parallel, delayed = joblib.Parallel, joblib.delayed


@pytest.fixture(autouse=True)
def backend():
    zrt.register_joblib()
    with joblib.parallel_config(backend="zrt"):
        yield


def on_each_process(count, folder, function=os.getpid, **options):
    """The tasks wait for each other, so each has a process."""

    def meet(number):
        (folder / str(number)).touch()
        while len(os.listdir(folder)) < count:
            time.sleep(0.005)
        return function()

    folder.mkdir()
    return set(Parallel(count, batch_size=1, **options)(map(delayed(meet), range(count))))


def test_results_and_errors_are_as_under_loky():
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    assert Parallel(2)(map(delayed(abs), range(0, -50, -1))) == list(range(50))
    with pytest.raises(ZeroDivisionError, match="by zero"):
        Parallel(2)(delayed(divmod)(1, n) for n in (1, 0, 1))
    with pytest.raises(TerminatedWorkerError, match="SIGKILL"):
        Parallel(2)([delayed(lambda: os.kill(os.getpid(), 9))()])
    with pytest.raises(pickle.PicklingError, match="generator"):
        Parallel(2)([delayed(list)(n for n in ())])


def test_nested_work_runs_on_threads():
    def outer():
        barrier = threading.Barrier(3, timeout=60)
        inner = Parallel(3)(delayed(lambda: (barrier.wait(), os.getpid()))() for _ in range(3))
        return {pid for _, pid in inner} == {os.getpid()}

    assert Parallel(2)([delayed(outer)()]) == [True]


def test_processes_survive_a_change_of_n_jobs(tmp_path):
    two = on_each_process(2, tmp_path / "a")
    three = on_each_process(3, tmp_path / "b")
    assert two < three and on_each_process(2, tmp_path / "c") < three


def note(word):
    sys.zrt_test_word = word


@pytest.mark.slow
def test_an_initializer_runs_once_and_only_for_its_calls(tmp_path):
    def read():
        return os.getpid(), getattr(sys, "zrt_test_word", None), os.getenv("OMP_NUM_THREADS")

    found = []
    for index, word in enumerate(["a", "a", "b"]):
        with joblib.parallel_config(
            "zrt", inner_max_num_threads=3, initializer=note, initargs=[word]
        ):
            found.append(on_each_process(2, tmp_path / str(index), read))
        assert {one[1:] for one in found[-1]} == {(word, "3")}
    assert found[0] == found[1]
    assert {word for _, word, _ in on_each_process(2, tmp_path / "plain", read)} == {None}


@pytest.mark.slow
def test_idle_processes_end(tmp_path):
    with joblib.parallel_config("zrt", idle_worker_timeout=0.01):
        pids = on_each_process(2, tmp_path / "a")
    while any(os.path.exists(f"/proc/{pid}") for pid in pids):
        time.sleep(0.01)
    assert on_each_process(2, tmp_path / "b").isdisjoint(pids)


def test_no_option_is_ignored(tmp_path):
    def describe(array):
        return str(getattr(array, "filename", "")), array.flags.writeable

    large = np.ones(1 << 18)
    assert Parallel(2)([delayed(describe)(large)]) == [("", True)]
    for mode, writable in [("r", False), ("r+", True), ("c", True)]:
        parallel = Parallel(2, max_nbytes=10, mmap_mode=mode, temp_folder=str(tmp_path))
        [(path, found)] = parallel([delayed(describe)(large[:5])])
        assert path.startswith(str(tmp_path)) and found == writable
    assert not os.listdir(tmp_path)
    with pytest.raises(TypeError, match="no option 'colour'"):
        joblib.parallel_config("zrt", colour="red")


def test_writes_to_a_memmap_reach_its_file(tmp_path):
    out = np.memmap(tmp_path / "out", float, "w+", shape=(4, 2))
    Parallel(2)(delayed(np.ndarray.fill)(row, 1) for row in out)
    assert out.all()


@pytest.mark.slow
def test_a_target(cluster):
    with joblib.parallel_config("zrt", target=cluster.target):
        assert Parallel(2)([delayed(os.getpid)()])[0] in cluster.pids.values()
    Parallel(2)([delayed(int)()])  # so that no executor is left on the cluster


@pytest.mark.skipif(sys.warnoptions, reason="those reach loky's tasks too")
@pytest.mark.filterwarnings("error")
def test_the_clients_filters_make_no_errors_of_a_tasks_warnings():
    assert Parallel(2)([delayed(warnings.warn)("only a warning")]) == [None]


def test_the_cpus_are_counted_as_under_loky(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert joblib.effective_n_jobs(-1) == 1


def test_an_old_version_is_refused(monkeypatch):
    monkeypatch.setattr(joblib, "__version__", "1.2.0")
    with pytest.raises(zrt.errors.FailedPreconditionError, match=r"joblib 1\.3 or later"):
        zrt.register_joblib()


@pytest.mark.slow
def test_a_grid_search_gives_its_serial_result():
    selection = pytest.importorskip("sklearn.model_selection")
    from sklearn.linear_model import Ridge

    features = np.random.default_rng(0).normal(size=(5000, 10))
    targets, grid = np.sin(features).sum(axis=1), {"alpha": [0.1, 100, 10_000]}
    serial, parallel = (
        selection.GridSearchCV(Ridge(), grid, n_jobs=n).fit(features, targets) for n in (1, 2)
    )
    scores = [search.cv_results_["mean_test_score"] for search in (serial, parallel)]
    np.testing.assert_allclose(*scores, rtol=1e-12)
