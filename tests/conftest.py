import signal

import pytest

import zrt

# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_cluster():
    with zrt.LocalCluster(workers=3, device_count={"CPU": 2}) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Three workers with two devices each, and no state. A test that harms one starts its own."""
    zrt.Session.reset(shared_cluster.target)
    return shared_cluster
