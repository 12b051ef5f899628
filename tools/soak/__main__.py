"""Run several clients against one cluster, in rounds, with one fault in each round.

It fails on a wrong value, an unexplained error, a hang, or growing memory, descriptors or threads.
The seed fixes the graphs, the sizes and the order of the faults, but not the moments that they hit.
"""

from __future__ import annotations

import collections
import contextlib
import multiprocessing
import os
import random
import signal
import time
from multiprocessing.connection import Connection

import click
import psutil

import zrt
from tools.soak import checks, gauges
from tools.soak.graphs import GraphClient
from tools.soak.nested import NestedClient
from tools.soak.tasks import is_local
from zrt.connection.status import status_report, status_table
from zrt.master.worker_set import MAX_DEATHS_A_MINUTE

_FAULTS = ("kill", "kill an interpreter", "stop", "timeout", "cancel", "interrupt")
_WORK = {"graphs": (GraphClient, _FAULTS), "tasks": (NestedClient, (*_FAULTS, "crash"))}
_WORKERS = 4
_HANG_SECONDS = 60
_MIN_ROUNDS = 4
_ROUNDS_TO_JUDGE_GROWTH = 60  # in the first 15 or so, processes are still meeting each other


class Soak:
    def __init__(
        self, cluster: zrt.LocalCluster, kind: type[checks.Client], clients: int, seed: int
    ) -> None:
        self.outcomes: collections.Counter[str] = collections.Counter()
        self.faults: collections.Counter[str] = collections.Counter()
        self.readings: list[gauges.Reading] = []
        self._cluster = cluster
        self._random = random.Random(seed)
        self._kills: dict[str, list[float]] = collections.defaultdict(list)
        self._pipes: list[Connection] = []
        self._clients = []
        self._quickest_round = 0.1
        context = multiprocessing.get_context("spawn")
        for number in range(clients):
            ours, theirs = context.Pipe()
            arguments = kind, theirs, cluster.target, _WORKERS, seed, number
            self._clients.append(context.Process(target=checks.serve, args=arguments, daemon=True))
            self._clients[-1].start()
            theirs.close()
            self._pipes.append(ours)
        self._collect()
        self._start_interpreters()

    def _start_interpreters(self) -> None:
        """So that every reading counts the same processes."""
        for pipe in self._pipes:
            pipe.send(checks.Round(0, None))
        self._collect()

    def play(self, steps: int, fault: str) -> None:
        chosen = self._random.randrange(len(self._pipes))
        began = time.monotonic()
        for number, pipe in enumerate(self._pipes):
            share = max((steps + number) // len(self._pipes), 1)
            is_affected = number == chosen or fault.startswith("kill")
            pipe.send(checks.Round(share, fault if is_affected else None))
        time.sleep(self._random.random() * self._quickest_round / 2)
        if fault == "kill":
            self._kill()
        elif fault == "kill an interpreter":
            self._kill_interpreter()
        elif fault == "stop":
            self._stop(self._random.choice([*self._cluster.pids.values(), *self._local_pids(2)]))
        elif fault == "interrupt":
            psutil.Process(self._clients[chosen].pid).send_signal(signal.SIGINT)
        self._collect()
        self._quickest_round = min(self._quickest_round, time.monotonic() - began)
        self.faults[fault] += 1
        self._start_interpreters()
        clients = [process.pid for process in self._clients if process.pid]
        local = *self._local_pids(1), *self._local_pids(2)
        self.readings.append(gauges.read([*self._cluster.pids.values(), *clients, *local]))

    def _local_pids(self, level: int) -> list[int]:
        """The children of the clients that have their own, or their grandchildren."""
        found = [psutil.Process(c.pid) for n, c in enumerate(self._clients) if is_local(n)]
        with contextlib.suppress(psutil.NoSuchProcess):
            for _ in range(level):
                found = [child for parent in found for child in parent.children()]
            return [process.pid for process in found]
        return []

    def _kill(self) -> None:
        """The first worker is spared, so that a leak in it would show."""
        task = f"/job:localhost/replica:0/task:{self._random.randrange(1, _WORKERS)}"
        kills = self._kills[task]
        if len(kills) >= MAX_DEATHS_A_MINUTE - 2:  # or the master would see a crash loop
            time.sleep(max(kills[2 - MAX_DEATHS_A_MINUTE] + 60 - time.monotonic(), 0))
        kills.append(time.monotonic())
        os.kill(self._cluster.pids[task], signal.SIGKILL)

    def _kill_interpreter(self) -> None:
        named = self._cluster.pids.items()
        pids = [pid for name, pid in named if "/interpreter" in name and "/task:0/" not in name]
        pids += self._local_pids(2)
        with contextlib.suppress(ProcessLookupError):  # it was stuck, and has just been replaced
            os.kill(self._random.choice(pids), signal.SIGKILL)

    def _stop(self, pid: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(self._random.uniform(0.01, 0.4))
            os.kill(pid, signal.SIGCONT)

    def _collect(self) -> None:
        for number, pipe in enumerate(self._pipes):
            if not pipe.poll(_HANG_SECONDS):
                psutil.Process(self._clients[number].pid).send_signal(signal.SIGUSR1)  # its stacks
                click.echo(
                    "\n".join(map(str, status_table(status_report(self._cluster.target))[1]))
                )
                raise click.ClickException(f"Client {number} has hung for {_HANG_SECONDS} s.")
            try:
                self.outcomes += pipe.recv()
            except EOFError:
                raise click.ClickException(f"Client {number} failed, as shown above.") from None

    def finish(self) -> None:
        """End the clients, and see that all shared memory then goes back to the system."""
        for pipe, process in zip(self._pipes, self._clients, strict=True):
            pipe.send(None)
            process.join(_HANG_SECONDS)
            if process.exitcode != 0:
                raise click.ClickException("A client did not end well.")
        limit = time.monotonic() + _HANG_SECONDS
        while left := gauges.shared_bytes(self._cluster.pids.values()):
            if time.monotonic() > limit:
                raise click.ClickException(f"The idle cluster keeps {left} bytes of shared memory.")
            time.sleep(0.1)


def _report(soak: Soak, seconds: float) -> None:
    for title, counts in (("steps", soak.outcomes), ("faults", soak.faults)):
        details = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
        click.echo(f"{counts.total():,} {title}: {details}")
    click.echo(f"{seconds:.0f} s. Medians of each quarter, over all processes:")
    columns = zip(*gauges.quarters(soak.readings), strict=True)
    for name, values in zip(gauges.Reading._fields, columns, strict=True):
        click.echo(f"  {name:12}" + "".join(f"{value:8.0f}" for value in values))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--work", type=click.Choice(list(_WORK)), default="graphs")
@click.option("--steps", type=click.IntRange(1), default=100_000)
@click.option("--faults", type=click.IntRange(_MIN_ROUNDS), default=200)
@click.option("--clients", type=click.IntRange(1), default=3)
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--seconds", type=float, default=900, help="Begin no round after this long.")
@click.option("--short", is_flag=True, help="At most 5,000 steps, 20 faults and 15 s.")
def main(
    work: str, steps: int, faults: int, clients: int, seed: int, seconds: float, short: bool
) -> None:
    if short:
        steps, faults, seconds = min(steps, 5000), min(faults, 20), min(seconds, 15)
    began = time.monotonic()
    order = random.Random(seed)
    kind, kinds_of_fault = _WORK[work]
    count = len(kinds_of_fault)
    schedule = [f for _ in range(0, faults, count) for f in order.sample(kinds_of_fault, count)]
    with zrt.LocalCluster(_WORKERS) as cluster:
        soak = Soak(cluster, kind, clients, seed)
        for turn, fault in enumerate(schedule[:faults]):
            if turn >= count and time.monotonic() > began + seconds:
                break
            soak.play(steps * (turn + 1) // faults - steps * turn // faults, fault)
        pids = cluster.pids
        soak.finish()
    _report(soak, time.monotonic() - began)
    if len(soak.readings) < _ROUNDS_TO_JUDGE_GROWTH:
        click.echo(f"Growth is judged only from {_ROUNDS_TO_JUDGE_GROWTH} rounds on.")
    elif grown := gauges.growing(soak.readings):
        raise click.ClickException(f"Not flat: {', '.join(grown)}.")
    if left := [name for name, pid in pids.items() if psutil.pid_exists(pid)]:
        raise click.ClickException(f"Still running after close(): {', '.join(left)}.")


if __name__ == "__main__":
    main()
