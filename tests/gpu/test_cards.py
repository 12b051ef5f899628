"""Finding cards, or none."""

import numpy as np
import pytest

import zrt
from tests.gpu.test_devices import KERAS
from zrt import errors
from zrt.kernels.native.engines import gpus

_TORCH = """
import types
print("a library's greeting", end="")
cuda = types.SimpleNamespace(
    is_available=lambda: True,
    device_count=lambda: 3,
    get_device_properties=lambda card: types.SimpleNamespace(total_memory=(card + 1) << 30),
)
"""


@pytest.fixture
def torch_file(monkeypatch, tmp_path):
    """The probe imports this in place of PyTorch, on a host that seems to have a driver."""
    monkeypatch.setattr(gpus, "_DRIVER_FILES", [tmp_path])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", tmp_path.name)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path / "torch.py"


def test_a_cluster_has_the_cards_that_pytorch_lists_up_to_its_count(torch_file):
    torch_file.write_text(_TORCH)
    assert gpus.find_gpus(8) == (1 << 30, 2 << 30, 3 << 30)
    with zrt.LocalCluster(1, device_count={"GPU": 2}) as cluster:
        found = zrt.Session(cluster.target).list_devices()
    assert [device[1:] for device in found[1:]] == [("GPU", 1 << 30), ("GPU", 2 << 30)]


def test_a_broken_pytorch_is_reported(torch_file):
    torch_file.write_text("raise OSError('libcudnn.so.9 is missing')")
    with pytest.raises(errors.FailedPreconditionError, match="libcudnn"):
        zrt.LocalCluster(1, device_count={"GPU": 1})


def test_without_a_card_there_is_no_gpu_and_asking_for_one_says_what_it_needs(monkeypatch):
    monkeypatch.setattr(gpus, "_DRIVER_FILES", [])
    with zrt.Graph().as_default() as graph, zrt.device("/device:GPU:0"):
        y = zrt.constant(np.float32(2)) * 3
    with zrt.LocalCluster(1, device_count={"GPU": 1}) as cluster:
        with pytest.raises(errors.InvalidArgumentError, match="NVIDIA card, the extra 'gpu'"):
            zrt.Session(cluster.target, graph).run(y)
        with zrt.device("/gpu:0"), pytest.raises(errors.InvalidArgumentError, match="NVIDIA"):
            zrt.load_saved_model(KERAS, cluster.target)
        config = zrt.ConfigProto(device_filters=["/gpu:0"])
        with pytest.raises(errors.InvalidArgumentError, match=r"filters=\['/gpu:0'\].*NVIDIA"):
            zrt.Session(cluster.target, graph, config).run(y)
        config = zrt.ConfigProto(allow_soft_placement=True)
        with zrt.Session(cluster.target, graph, config) as session:
            assert session.run(y) == 6
            assert [device.device_type for device in session.list_devices()] == ["CPU"]
