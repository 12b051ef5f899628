"""TensorFlow's own results, with every node on a GPU, or scattered over CPUs and GPUs."""

import argparse
import contextlib
import importlib
import random

import pytest

import zrt
from tests.test_conformance import CASES

pytestmark = [
    pytest.mark.skipif(not CASES.is_dir(), reason="no conformance cases beside the checkout"),
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.timeout(300),
]


@pytest.mark.parametrize(
    ("name", "scattered"),
    [("numeric", False), ("models", False), ("saved_models", False), ("models", True)],
)
def test_programs_pass(name, scattered, cluster, monkeypatch):
    monkeypatch.syspath_prepend(CASES)
    runner = importlib.import_module("run")
    devices = [device.name for device in zrt.Session(cluster.target).list_devices()]

    class OnGpus(runner.Zrt):
        def __init__(self):
            self.api, self.error, self.cluster = zrt, zrt.errors.OpError, cluster

        def session(self, graph):
            for node in graph.node:
                key = node.attr["shared_name"].s if "shared_name" in node.attr else b""
                chosen = random.Random(key or node.name).choice(devices)
                node.device = chosen if scattered else "/task:0/device:GPU:0"
                node.attr.pop("_class", None)
            return super().session(graph)

        @contextlib.contextmanager
        def signatures(self, folder):
            with zrt.device("/device:GPU:0"), super().signatures(folder) as signatures:
                yield signatures

    options, failures = argparse.Namespace(scatter=0, show=False), {}
    found = list(runner.cases.read([CASES / "programs" / f"{name}.jsonl"]))
    for folder, case in found:
        try:
            runner.check_case(OnGpus(), folder, case, options)
        except Exception as error:
            failures[case["name"]] = repr(error)[:300]
    assert found and not failures
