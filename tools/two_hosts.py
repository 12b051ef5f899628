"""Two Ray nodes on one machine, in two network namespaces joined by a veth pair.

All of it runs in a sandbox with no route out, whose processes end with its first one. The nodes
share a kernel, process ids and files, so only zrt's own notion of a host keeps them apart.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

NEAR_IP, FAR_IP = "192.0.2.1", "192.0.2.2"  # reserved for documentation, and routed nowhere
RAY_ADDRESS = f"{NEAR_IP}:6379"
ROOT = Path(__file__).parents[1]

_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
_MAKE_PAIR = "ip link add name near type veth peer name far"


def why_not() -> str | None:
    """What this machine lacks for two hosts."""
    if importlib.util.find_spec("ray") is None:
        return "Ray is not installed"
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        return f"there is no {missing[0]} command"
    trial = subprocess.run([*_UNSHARE, *_MAKE_PAIR.split()], capture_output=True, text=True)
    return f"namespaces cannot be made: {trial.stderr.strip()}" if trial.returncode else None


@contextlib.contextmanager
def sandboxed(*python_arguments: str, **options: object) -> Iterator[subprocess.Popen[str]]:
    """Run Python in a new sandbox."""
    with tempfile.TemporaryDirectory(prefix="hosts", dir="/tmp") as scratch:
        environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("RAY_")},
            "PYTHONPATH": str(ROOT),
            "TMPDIR": scratch,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_health_check_period_ms": "1000",
        }
        # The shell stays as the first process, which has to reap the orphans.
        command = [*_UNSHARE, "sh", "-c", '"$@"; exit', "sh", sys.executable, *python_arguments]
        with subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **options) as process:
            try:
                yield process
            finally:
                process.kill()


class TwoHosts:
    """Made inside the sandbox. This process is on the near host, with Ray's head."""

    def __init__(self, *, cpus: int, gpus: int = 0, object_store_bytes: int = 100 << 20) -> None:
        if [name for _, name in socket.if_nameindex()] != ["lo"] or os.getppid() != 1:
            raise RuntimeError("The two hosts may only be made in a fresh sandbox.")
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"], stdout=subprocess.PIPE
        )
        self._holder.stdout.readline()
        self.on_far = ["nsenter", "--net", "--target", str(self._holder.pid)]
        _run(*_MAKE_PAIR.split(), "netns", str(self._holder.pid))
        node = [f"--num-cpus={cpus}", f"--object-store-memory={object_store_bytes}"]
        node.append(f"--num-gpus={gpus}")  # Ray hands out their numbers, and needs no cards
        head = ["--head", "--include-dashboard=false"]
        for there, end, ip, role in (
            ([], "near", NEAR_IP, head),
            (self.on_far, "far", FAR_IP, [f"--address={RAY_ADDRESS}"]),
        ):
            _run(*there, "ip", "address", "add", f"{ip}/24", "dev", end)
            for device in ("lo", end):
                _run(*there, "ip", "link", "set", "dev", device, "up")
            ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--disable-usage-stats"]
            _run(*there, *ray, f"--node-ip-address={ip}", *node, *role)

    def set_link(self, state: str) -> None:
        """Take the cable "down" or "up"."""
        _run(*self.on_far, "ip", "link", "set", "dev", "far", state)

    def bytes_crossed(self) -> int:
        counters = psutil.net_io_counters(pernic=True)["near"]
        return counters.bytes_sent + counters.bytes_recv

    def is_far(self, pid: int) -> bool:
        return os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")

    def kill_far(self) -> None:
        """SIGKILL for all of the far host. Only the sandbox's own processes are visible here."""
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.NoSuchProcess):
                if process.pid != self._holder.pid and self.is_far(process.pid):
                    process.kill()


def _run(*command: str) -> None:
    # To a file, since Ray's daemons would keep a pipe open.
    with tempfile.TemporaryFile("w+") as output:
        if subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output):
            output.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{output.read()}")
