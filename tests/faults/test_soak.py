import subprocess
import sys

import pytest

from tests.faults.harness import ROOT
from tools.soak import gauges


@pytest.mark.slow
@pytest.mark.parametrize("work", [["--work=graphs"], ["--work=tasks", "--faults=14"]])
def test_a_short_soak_finds_nothing(work):
    command = [sys.executable, "-m", "tools.soak", "--short", *work]
    soak = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert soak.returncode == 0, soak.stdout + soak.stderr
    words = "right", "kill an interpreter", "stop", "timed out", "cancelled"
    assert all(word in soak.stdout for word in words)


def test_the_soak_tells_a_leak_from_a_warm_up():
    readings = [gauges.Reading(min(turn, 20) * 50, 0, turn, 10) for turn in range(100)]
    assert gauges.growing(readings) == ["descriptors"]
