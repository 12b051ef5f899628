import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

# It forks for each script, which spares the imports and leaves each a program of its own.
RUNNER = """
import faulthandler, os, signal, sys
import zrt
zrt.Executor
for _line in sys.stdin:
    if not (_pid := os.fork()):
        break
    print(os.waitstatus_to_exitcode(os.waitpid(_pid, 0)[1]), flush=True)
else:
    sys.exit()
faulthandler.register(signal.SIGALRM, chain=True)  # so that a hang shows where it is
signal.alarm(60)
__file__ = sys.argv[0] = _line.strip()
os.chdir(os.path.dirname(__file__))
sys.path.insert(0, os.getcwd())
for _number in 1, 2:
    os.dup2(_file := os.open(f"{__file__}.{_number}", os.O_WRONLY | os.O_CREAT), _number)
    os.close(_file)
import runpy
runpy.run_path(__file__, run_name="__main__")
"""


def programs(name):
    """The file's cells, `# %% name`, each after the lines above the first."""
    text = Path(__file__).with_name("programs").joinpath(name).read_text()
    prelude, *rest = re.split(r"^# %% (.*)\n", text, flags=re.MULTILINE)
    return {name: prelude + cell for name, cell in zip(rest[::2], rest[1::2], strict=True)}


@pytest.fixture(scope="session")
def runner():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-B", "-c", RUNNER], text=True, **pipes) as process:
        yield process


@pytest.fixture
def run(runner, tmp_path):
    """Runs a script, which must succeed with nothing on stderr, and returns what it printed."""

    def run(source):
        script = tmp_path / f"script{len(os.listdir(tmp_path))}.py"
        script.write_text(source)
        print(script, file=runner.stdin, flush=True)
        code = int(runner.stdout.readline())
        errors = Path(f"{script}.2").read_text()
        assert not code and not errors, errors
        return Path(f"{script}.1").read_text()

    return run
