"""Install zrt on each kind of Python that it supports, and run the quick tests there.

    python tools/check_pythons.py [--cache FOLDER] [--only NAME]... [PYTEST ARGUMENTS]

It needs `uv`, and `micromamba` for conda-forge's Python. The others must be installed already: by
the system, by pyenv or with `uv python install`.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
VERSIONS = ["3.11", "3.12", "3.13", "3.14"]
NAMES = ["oldest", "newest", "conda-forge", "lowest-dependencies"]


def create(name: str, folder: Path) -> None:
    if name == "conda-forge":
        channel = ["--override-channels", "--channel", "conda-forge"]
        python = f"python={VERSIONS[-1]}"
        _run("micromamba", "create", "--quiet", "--yes", "--prefix", folder, *channel, python)
        return
    for version in reversed(VERSIONS) if name == "newest" else VERSIONS[:1]:
        with contextlib.suppress(subprocess.CalledProcessError):
            _run(
                "uv",
                "venv",
                "--quiet",
                "--no-python-downloads",
                "--python",
                _from_pyenv(version) or version,
                folder,
            )
            return
    raise FileNotFoundError(f"there is no Python for {name!r}")


def _from_pyenv(version: str) -> Path | None:
    """uv sees only the version that pyenv has selected."""
    versions = Path(os.environ.get("PYENV_ROOT", "~/.pyenv"), "versions").expanduser()
    return next(versions.glob(f"{version}.*/bin/python"), None)


def check(name: str, folder: Path, pytest_arguments: list[str]) -> str:
    """Gives the version of Python."""
    python = folder / "bin" / "python"
    if not python.exists():
        create(name, folder)
    install = ["uv", "pip", "install", "--quiet", "--python", python]
    if name == "lowest-dependencies":
        _run(*install, "--upgrade", "--resolution", "lowest-direct", "--editable", ".[dask,joblib]")
    # This keeps what is installed. The test tools come at their newest, as they have no floors.
    _run(*install, "--editable", ".[test]")
    _run(python, "-m", "pytest", *pytest_arguments)
    return subprocess.check_output([python, "--version"], text=True).strip()


def _run(*command: str | Path) -> None:
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run(list(map(str, command)), cwd=ROOT, env=environment, check=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--cache", type=Path, help="keep the environments in this folder")
    parser.add_argument("--only", action="append", choices=NAMES, help="check only this one")
    options, pytest_arguments = parser.parse_known_args()
    if not shutil.which("uv"):
        parser.error("uv is not installed: pip install uv")
    failures, lines = 0, []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only or NAMES:
            print(f"== {name}", flush=True)
            folder = Path(options.cache or scratch, name).absolute()
            try:
                lines.append(f"{name}: passed on {check(name, folder, pytest_arguments)}")
            except (subprocess.CalledProcessError, FileNotFoundError) as error:
                failures += 1
                lines.append(f"{name}: FAILED: {error}")
    print(*lines, sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
