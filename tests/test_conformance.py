"""TensorFlow's own results for real graphs, where the folder of cases lies beside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).parents[2] / "shared" / "conformance"
CONTROL_FLOW = "programs/cond.jsonl programs/loops.jsonl programs/functions.jsonl"

pytestmark = [
    pytest.mark.skipif(not CASES.is_dir(), reason="no conformance cases beside the checkout"),
    pytest.mark.slow,
    pytest.mark.timeout(300),
]


@pytest.mark.parametrize(
    "arguments",
    [
        "ops",
        "programs",
        "public",
        "programs/numeric.jsonl programs/models.jsonl public/graphs.jsonl --scatter 2",
        "programs/state.jsonl --scatter 3",
        f"{CONTROL_FLOW} --scatter 3",
    ],
)
def test_cases_pass(arguments):
    words = [str(CASES / word) if (CASES / word).exists() else word for word in arguments.split()]
    run = subprocess.run([sys.executable, CASES / "run.py", *words], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
