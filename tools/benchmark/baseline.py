"""Another version of zrt to compare with, from a checkout or a git revision."""

import shutil
import subprocess
import sys
from pathlib import Path

from tools.benchmark.isolation import ROOT

DEFAULT = "c5af3e7"  # the last release


class BaselineError(Exception):
    pass


def import_folder(source: str, cache: Path) -> Path:
    """A folder that holds that version's `zrt` and nothing else, so that `tools` stays this one."""
    checkout = Path(source).resolve() if Path(source).is_dir() else _check_out(source, cache)
    if not (checkout / "zrt" / "__init__.py").exists():
        raise BaselineError(f"{source} has no zrt package")
    link = cache / "baseline" / "zrt"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(checkout / "zrt")
    return link.parent


def _check_out(revision: str, cache: Path) -> Path:
    commit = _run(ROOT, "git", "rev-parse", "--verify", "--end-of-options", revision + "^{commit}")
    checkout, unfinished = cache / commit.decode().strip(), cache / "checkout.partial"
    if not checkout.exists():
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir()
        _run(unfinished, "tar", "-x", stdin=_run(ROOT, "git", "archive", checkout.name))
        _run(unfinished, sys.executable, "setup.py", "build_ext", "--inplace")
        unfinished.rename(checkout)
    return checkout


def _run(folder: Path, *command: str, stdin: bytes = b"") -> bytes:
    done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True)
    if done.returncode:
        raise BaselineError(f"{' '.join(command)}: {done.stderr.decode().strip()}")
    return done.stdout
