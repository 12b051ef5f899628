"""The memory and CPU time of this process and all its descendants."""

import contextlib
import os
import re
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.002
_SHARED_FILES = ("/memfd:", "/dev/shm/")


def proportional_memory() -> int:
    """PSS, in which a page that several processes map counts once."""
    return sum(process.memory_full_info().pss for process in _family())


def peak_memory_of(command: Sequence[str]) -> int:
    """The highest PSS of a command and its descendants, sampled until it ends."""
    peak = 0
    with psutil.Popen(command) as leader:
        while leader.poll() is None:
            with contextlib.suppress(psutil.Error):  # one has just ended
                family = [leader, *leader.children(recursive=True)]
                peak = max(peak, sum(process.memory_full_info().pss for process in family))
            time.sleep(_SAMPLE_SECONDS)
    if leader.returncode:
        raise subprocess.CalledProcessError(leader.returncode, command)
    return peak


def cpu_share(seconds: float, pids: Sequence[int] = ()) -> float:
    """How much of one core is used while this thread sleeps: by `pids`, or else by the family."""
    pids = pids or family_pids()
    before = cpu_seconds(pids)
    time.sleep(seconds)
    return (cpu_seconds(pids) - before) / seconds


def cpu_seconds(pids: Sequence[int]) -> float:
    # These are the ids that clock_getcpuclockid gives. /proc counts only whole ticks of 10 ms.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def family_pids() -> list[int]:
    return [process.pid for process in _family()]


class PeakGrowth:
    """The most memory held inside `watching` blocks, over what was held at construction."""

    def __init__(self) -> None:
        self._pids = family_pids()
        self._baseline = self._held()
        self.bytes = 0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_SAMPLE_SECONDS):
                self._sample()

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
        self._sample()

    def _sample(self) -> None:
        self.bytes = max(self.bytes, self._held() - self._baseline)

    def _held(self) -> int:
        """Private pages, plus each shared file once. PSS would miss pages that no one maps."""
        private, shared = 0, {}
        for pid in self._pids:
            with contextlib.suppress(OSError):  # it has ended
                status = Path(f"/proc/{pid}/status").read_text()
                private += 1024 * sum(map(int, re.findall(r"RssAnon:\s*(\d+)", status)))
                shared.update(_shared_files(pid))
        return private + sum(shared.values())


def _shared_files(pid: int) -> Iterator[tuple[tuple[int, int], int]]:
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        path = f"/proc/{pid}/fd/{descriptor}"
        with contextlib.suppress(OSError):  # it has been closed
            if os.readlink(path).startswith(_SHARED_FILES):
                stat = os.stat(path)
                yield (stat.st_dev, stat.st_ino), 512 * stat.st_blocks


def _family() -> list[psutil.Process]:
    this = psutil.Process()
    descendants = this.children(recursive=True)
    return [this, *(child for child in descendants if child.status() != psutil.STATUS_ZOMBIE)]
