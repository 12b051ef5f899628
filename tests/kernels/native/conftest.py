import pytest

from tests.kernels.native import support

GPU = "/job:localhost/replica:0/task:0/device:GPU:0"


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.slow])])
def engine(request, monkeypatch):
    """The test's regions run in ONNX Runtime, and then in PyTorch."""
    if request.param == "gpu":
        request.getfixturevalue("gpus")
        monkeypatch.setattr(support, "device", GPU)
