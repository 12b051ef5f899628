import importlib.util
import os
import signal

import pytest

import zrt

# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.pop("PYTHONUNBUFFERED", None)  # it would hide output that is left in a buffer


@pytest.fixture(scope="session")
def shared_cluster():
    with zrt.LocalCluster(workers=3, device_count={"CPU": 2}) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Three workers with two devices each, and no state. A test that harms one starts its own."""
    zrt.Session.reset(shared_cluster.target)
    return shared_cluster


def pytest_addoption(parser):
    parser.addoption("--card", action="store_true", help="run the tests marked gpu on a real GPU")


@pytest.fixture(scope="module")
def gpus(request):
    """Clusters that start now can have a GPU: PyTorch's CPU device, or with --card a real one."""
    from zrt.kernels.native.engines.gpus import STAND_INS_VARIABLE, find_gpus

    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("card"):
            assert find_gpus(1), "--card needs an NVIDIA GPU, and a PyTorch that can use it"
        elif importlib.util.find_spec("torch"):
            patch.setenv(STAND_INS_VARIABLE, "2")
        else:
            pytest.skip("PyTorch is not installed")
        yield
