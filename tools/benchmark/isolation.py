"""A network with only loopback, and subprocesses that leave nothing running."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import psutil

ROOT = Path(__file__).parents[2]

_ENVIRONMENT = {
    "PYTHONDONTWRITEBYTECODE": "",
    "RAY_AUTH_TOKEN": secrets.token_hex(),  # or Ray would store one in the user's home
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray on loopback
    "RAY_CGRAPH_get_timeout": "100",
    "RAY_CGRAPH_submit_timeout": "100",
    "RAY_CGRAPH_teardown_timeout": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_ENABLE_ONEDNN_OPTS": "1",  # older processors have these faster kernels off by default
}
_EXIT_SECONDS = 10


def leave_the_network() -> None:
    """Run this command again in a network namespace, since the peers' servers trust anyone."""
    if [name for _, name in socket.if_nameindex()] == ["lo"] and psutil.net_if_stats()["lo"].isup:
        return
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    script = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"'
    command = ["sh", "-c", script, "sh", sys.executable, *sys.orig_argv[1:]]
    os.execvp("unshare", ["unshare", "--net", *as_root, *command])


class Family:
    """A subprocess and every descendant that has been seen."""

    def __init__(self, leader: subprocess.Popen[bytes]) -> None:
        self.leader = leader
        self._root = psutil.Process(leader.pid)
        self._members = {self._root}

    def look(self) -> None:
        """Note the descendants now, since they cannot be found once their parent has died."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._members.update(self._root.children(recursive=True))

    def let_finish(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.leader.wait(_EXIT_SECONDS)

    def kill(self) -> None:
        self.look()
        for member in self._members:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()  # psutil checks that the id is still that process's
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.leader.pid, signal.SIGKILL)
        self.leader.wait()


@contextlib.contextmanager
def run_module(
    module: str,
    arguments: Sequence[str],
    log: IO[Any],
    pass_fds: Sequence[int] = (),
    folder: Path = ROOT,
    *,
    gpus: bool = False,
) -> Iterator[Family]:
    """It runs in `folder`, whose packages come first. It sees no GPU unless it is to use `gpus`."""
    hidden = {} if gpus else {"CUDA_VISIBLE_DEVICES": ""}
    family = Family(
        subprocess.Popen(
            [sys.executable, "-m", f"tools.benchmark.{module}", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=pass_fds,
            cwd=folder,
            env={**os.environ, **_ENVIRONMENT, **hidden, "PYTHONPATH": f"{folder}:{ROOT}"},
            start_new_session=True,
        )
    )
    try:
        yield family
    finally:
        family.kill()
