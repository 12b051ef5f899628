import os
from pathlib import Path

import psutil
import pytest

import zrt


def test_a_cluster_has_its_jobs_and_leaves_nothing():
    with zrt.LocalCluster(jobs={"ps": 1, "worker": 2}) as cluster:
        pids, folder = cluster.pids, Path(cluster.target.removeprefix("ipc://"))
        tasks = ["/job:ps/replica:0/task:0", *(f"/job:worker/replica:0/task:{i}" for i in (0, 1))]
        assert list(pids) == ["master", *tasks]
        assert len({os.getsid(pid) for pid in [0, *pids.values()]}) == 5
        assert folder.stat().st_mode & 0o777 == 0o700
    assert not folder.exists()
    assert not any(map(psutil.pid_exists, pids.values()))
    assert cluster.pids == {}


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"workers": 0}, "workers must be a whole number from 1"),
        ({"workers": 10**6}, "workers must be"),
        ({"workers": "2"}, "not '2'"),
        ({"jobs": {}}, "number of workers"),
        ({"jobs": {"a b": 1}}, "a b"),
        ({"device_count": {"TPU": 1}}, "'TPU'"),
        ({"memory_limit": -1}, "memory_limit"),
        ({"threads_per_worker": 1.5}, "threads_per_worker"),
    ],
)
def test_a_bad_argument_is_named(arguments, text):
    with pytest.raises(zrt.errors.InvalidArgumentError, match=text):
        zrt.LocalCluster(**arguments)
