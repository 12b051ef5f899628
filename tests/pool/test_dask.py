import gc
import os
import threading
import time

import numpy as np
import pytest

import zrt
from tests.graph_defs import eventually

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

LOCK = threading.Lock()


@pytest.fixture(scope="module")
def executor():
    with zrt.Executor(2) as executor:
        yield executor


@pytest.fixture(autouse=True)
def scheduler(executor):
    with dask.config.set(scheduler=executor.dask_get):
        yield


def test_dask_graphs_give_their_values_and_their_errors(executor):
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


@pytest.mark.parametrize("chunks", [(600, 100), (200, 50)])
def test_dask_stores_into_an_array_of_the_client(executor, chunks):
    arrays, target = pytest.importorskip("dask.array"), np.zeros((600, 100))
    arrays.store(arrays.ones(target.shape, chunks=chunks) + 1, target, scheduler=executor.dask_get)
    assert (target == 2).all()


def pid_of(block):
    return np.full(block.shape, os.getpid())


@pytest.mark.parametrize("way", ["dask_get", "scheduler", "pool"])
@pytest.mark.parametrize("is_delayed", [False, True])
def test_only_the_storing_part_of_a_task_runs_in_the_client(executor, way, is_delayed):
    options = {
        "scheduler": {"scheduler": executor},
        "pool": {"scheduler": "threads", "pool": executor},
    }
    target = np.zeros(8, int)
    given = dask.delayed(lambda: target)() if is_delayed and way == "dask_get" else target
    with dask.config.set(options.get(way, {})):
        da.store(da.ones(8, chunks=2).map_blocks(pid_of, dtype=int), given)
    assert target.all() and os.getpid() not in target


def count_up(path, lock):
    with lock:
        count = int(path.read_text())
        time.sleep(0.002)
        path.write_text(str(count + 1))


def with_global_lock(path):
    count_up(path, LOCK)


def with_named_lock(path):
    count_up(path, dask.utils.SerializableLock("counter"))


class Counter:
    def __init__(self):
        self.lock = threading.RLock()

    def __call__(self, path):
        count_up(path, self.lock)


def test_locks_exclude(tmp_path):
    lock, made = dask.utils.SerializableLock(), dask.delayed(threading.Lock)()
    calls = [(count_up, lock), (count_up, made), (lambda path: count_up(path, lock),)]
    for function, *arguments in [*calls, (with_global_lock,), (with_named_lock,), (Counter(),)]:
        (path := tmp_path / "count").write_text("0")
        dask.compute([dask.delayed(function, pure=False)(path, *arguments) for _ in range(12)])
        assert path.read_text() == "12"


def test_hdf5_is_read_and_written(tmp_path):
    h5py = pytest.importorskip("h5py")
    da.arange(40, chunks=10).to_hdf5(path := tmp_path / "a.h5", "/a")
    with h5py.File(path) as file:
        array = da.from_array(file["a"], chunks=10)
        assert array.sum().compute() == 780
        assert os.getpid() not in array.map_blocks(pid_of, dtype=int).compute()
    assert dask.delayed(h5py.File)(path)["a"][3].compute() == 3


def test_a_result_that_cannot_be_pickled_is_made_in_the_client():
    numbers = dask.delayed(lambda: (n for n in range(4)))()
    assert dask.delayed(sum)(numbers).compute() == 6


def test_the_configuration_reaches_tasks():
    for value in (1, 2):
        with dask.config.set({"own.setting": value, "own.lock": 0, "lock": LOCK}):
            assert dask.delayed(dask.config.get)("own.setting").compute() == value
    assert dask.delayed(dask.config.get)("own.setting", None).compute() is None


def test_callbacks_see_what_they_do_under_threads():
    from dask.callbacks import Callback

    def events(**options):
        seen = []
        hooks = {
            "pretask": lambda key, *_: seen.append(key),
            "posttask": lambda key, value, *_: seen.append((key, value)),
            "finish": lambda *arguments: seen.append(arguments[-1]),
        }
        with Callback(**hooks):
            job.compute(**options)
        return seen

    job = dask.delayed(abs)(dask.delayed(round)(-1.2))
    assert events() == events(scheduler="threads") != []


def test_writes_to_a_memmap_reach_its_file(tmp_path):
    out = np.memmap(tmp_path / "out", float, "w+", shape=4)
    dask.delayed(np.ndarray.fill)(out, 1).compute()
    assert out.all()


def test_data_comes_back_as_itself():
    data = [object()]
    assert dask.delayed(data, traverse=False).compute() is data


def test_num_workers_is_how_many_tasks_run_at_once():
    barrier = threading.Barrier(5, timeout=30)
    with dask.config.set(num_workers=5):
        turns = dask.compute(*(dask.delayed(barrier.wait, pure=False)() for _ in range(5)))
    assert sorted(turns) == list(range(5))


def test_files_in_memory_are_the_clients():
    bag = pytest.importorskip("dask.bag")
    bag.from_sequence("ab", npartitions=2).to_textfiles("memory://zrt/*.txt")
    assert bag.read_text("memory://zrt/*.txt").compute() == ["a", "b"]


@pytest.mark.slow
@pytest.mark.parametrize("is_direct", [False, True])
def test_a_shuffle_through_the_disk_leaves_no_files(executor, tmp_path, is_direct):
    bag = pytest.importorskip("dask.bag").from_sequence(range(20), 4)
    pytest.importorskip("dask.dataframe")
    frame = bag.map(lambda n: {"n": n}).to_dataframe()
    scheduler = executor if is_direct else executor.dask_get
    with dask.config.set(temporary_directory=str(tmp_path), scheduler=scheduler):
        groups = bag.groupby(lambda n: str(n % 3), shuffle="disk").compute()
        assert sorted(frame.shuffle("n", shuffle_method="disk").compute().n) == list(range(20))
    assert sorted((key, len(items)) for key, items in groups) == [("0", 7), ("1", 7), ("2", 6)]
    eventually(lambda: gc.collect() >= 0 and not os.listdir(tmp_path))
