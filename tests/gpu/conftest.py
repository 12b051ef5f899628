import pytest

import zrt


@pytest.fixture(scope="module")
def cluster(gpus):
    """Two workers, with a CPU and a GPU each."""
    with zrt.LocalCluster(2, device_count={"GPU": 1}) as cluster:
        yield cluster
