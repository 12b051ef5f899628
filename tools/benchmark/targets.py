"""What zrt aims at, and whether runs have met it."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from tools.benchmark.results import MISSING, Run

PASS, MISS, OPEN = "pass", "miss", "not judged"


class Target(NamedTuple):
    """zrt against the best of `peers`, or with none, a plain bound."""

    limit: float
    is_speedup: bool = False
    peers: tuple[str, ...] = ()


class Verdict(NamedTuple):
    outcome: str
    figure: float | None = None


def faster(times: float, *peers: str) -> Target:
    return Target(times, True, peers)


def within(times: float, *peers: str) -> Target:
    return Target(times, False, peers)


def at_most(bound: float) -> Target:
    return Target(bound)


def judge(target: Target, row: str, runs: Sequence[Run]) -> Verdict:
    """By the median over the runs of this row. A failure of zrt's in any of them is a miss."""
    verdicts = [_judge_run(target, row, run) for run in runs if run.cell(row, "zrt")]
    figures = [verdict.figure for verdict in verdicts if verdict.figure is not None]
    if Verdict(MISS) in verdicts or not figures:
        return Verdict(MISS if Verdict(MISS) in verdicts else OPEN)
    figure = statistics.median(figures)
    if _misses(target, figure):
        return Verdict(MISS, figure)
    is_open = any(outcome == OPEN and found is not None for outcome, found in verdicts)
    return Verdict(OPEN if is_open else PASS, figure)


def _misses(target: Target, figure: float) -> bool:
    return figure < target.limit if target.is_speedup else figure > target.limit


def _judge_run(target: Target, row: str, run: Run) -> Verdict:
    figure = run.cells[row]["zrt"].value
    if figure is None:
        return Verdict(MISS)
    rivals = [run.cell(row, peer) for peer in target.peers]
    if rivals:
        values = [cell.value for cell in rivals if cell and cell.value is not None]
        if not values:
            return Verdict(OPEN)
        figure = min(values) / figure if target.is_speedup else figure / min(values)
    if _misses(target, figure):
        return Verdict(MISS, figure)
    # A peer that was not tried might have been the best.
    all_tried = all(cell and cell.failure != MISSING for cell in rivals)
    return Verdict(PASS if all_tried else OPEN, figure)
