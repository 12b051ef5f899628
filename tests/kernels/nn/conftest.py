import pytest

from zrt.kernels import parallel


@pytest.fixture(params=[1, 3])
def threads(request):
    before = parallel.threads()
    parallel.set_threads(request.param)
    yield request.param
    parallel.set_threads(before)
