"""Libraries that start threads: used, and then used again in a task."""

import importlib.util
import subprocess
import sys

import pytest

from tests.calls.forking.conftest import programs

LIBRARIES = programs("libraries.txt")


@pytest.mark.slow
@pytest.mark.parametrize("name", LIBRARIES)
def test_nothing_hangs(tmp_path, name):
    if importlib.util.find_spec(name) is None:
        pytest.skip(f"needs {name}")
    (tmp_path / "script.py").write_text(LIBRARIES[name])
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
