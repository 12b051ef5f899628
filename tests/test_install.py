"""Installing as users do, outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = "LICENSE README.md pyproject.toml setup.py zrt analysis kernels transport"
PROGRAM = """
import numpy as np, zrt
with zrt.Graph().as_default() as graph:
    with zrt.device("/task:0"):
        full = zrt.raw_ops.Fill(dims=[1 << 20], value=np.float32(2))
    with zrt.device("/task:1"):
        total = full.sum()
metadata = zrt.RunMetadata()
with zrt.Session(graph=graph) as session:
    print(int(session.run(total, None, zrt.RunOptions(trace_level=3), metadata)))
spans = [s for device in metadata.step_stats.dev_stats for s in device.node_stats]
print(*[s.transfer.copies for s in spans if s.transfer.bytes == 4 << 20])
print(zrt.__file__)
"""


@pytest.mark.slow
@pytest.mark.parametrize("has_compiler", [True, False])
def test_a_wheel_works_with_or_without_a_compiler(tmp_path, has_compiler):
    if has_compiler and not shutil.which("cc"):
        pytest.skip("no C compiler")
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    for name in SOURCES.split():
        if (ROOT / name).is_dir():
            ignore = shutil.ignore_patterns("*.so", "__pycache__")
            shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=ignore)
        else:
            shutil.copy(ROOT / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    compiler = {} if has_compiler else {"CC": "false"}
    subprocess.run([sys.executable, "-c", build], cwd=source, env=os.environ | compiler, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["zrt"]

    environment = os.environ | {"PYTHONPATH": str(site)}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=site, env=environment)
    copies = "0" if has_compiler else "1"
    assert printed.decode().split() == ["2097152", copies, str(site / "zrt" / "__init__.py")]
