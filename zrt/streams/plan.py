"""Turning a stream's stages into the nodes of one pass.

- Over a sequence, `shuffle()`, `shard` and `take` choose indices before anything is made.
- Neighbouring functions with the same settings fuse into one chain.
- Functions that give one item for each wait for the stages after them that only move items. So
  `batch` groups their inputs, and a batch is stacked where its items are made.

No choice but the first shows in the items, their random numbers or a saved state.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from zrt.calls.limits import MAX_INTERPRETERS
from zrt.framework.cpus import usable_cpus
from zrt.streams import nodes, sources
from zrt.streams.chain import Chain, Operation
from zrt.streams.collate import collate
from zrt.streams.parallel import Parallel, has_place
from zrt.streams.stages import Node, Stage
from zrt.streams.stats import StageStats
from zrt.streams.workers import Processes, Workers

_DEFAULT_LIMIT = 256 << 20
_DEFAULT_LIMIT_FOR_EACH_WORKER = 64 << 20
_FUNCTIONS = "map", "map_with", "flat_map", "filter"
_MOVERS = {"take": nodes.Take, "shard": nodes.Shard, "repeat": nodes.Repeat}


def stages_by_index(source: Any, stages: Sequence[Stage]) -> list[Stage] | None:
    """Those that choose among the source's indices. None if it is not read by index."""
    is_shuffled = any(stage.kind == "shuffle" and stage.count is None for stage in stages)
    if not (sources.is_sequence(source) or (is_shuffled and sources.can_index(source))):
        return None
    chosen, keeps_positions = [], True
    for stage in stages[1:]:
        if stage.kind in ("map", "map_with", "filter"):
            keeps_positions &= stage.is_one_to_one
        elif (stage.kind == "shuffle" and stage.count is None) or (
            stage.kind in ("take", "shard") and keeps_positions
        ):
            chosen.append(stage)
        else:
            break
    return chosen


class Planner:
    def __init__(
        self,
        processes: Processes,
        stats: list[StageStats],
        seed: tuple[int, int],
        memory_limit: int | None,
        *,
        is_seeded: bool,
    ) -> None:
        """`seed` has the pass's number too. Users' functions get it only if it `is_seeded`."""
        self._processes, self._stats, self._seed = processes, stats, seed
        self._memory_limit, self._is_seeded = memory_limit, is_seeded
        self._node: Node
        self._fused: list[Stage] = []  # the stages that are yet to get a node
        self._repeats: dict[int, int] = {}
        self._parallel: list[Parallel] = []
        self._has_only_indices = False  # so that a buffer of its items takes no memory

    def plan(self, source: Any, stages: Sequence[Stage], wanted: set[int]) -> Node:
        """`wanted` are the positions in the source that a resumed pass needs again."""
        by_index = stages_by_index(source, stages)
        if by_index is None:
            copies = any(stage.function is not None for stage in stages[1:])
            self._node = sources.Iterated(source, wanted, self._stats[0], copies=copies)
        else:
            read = source.__getitem__ if sources.is_in_memory(source) else None
            self._node = sources.Indexed(len(source), read, by_index, self._seed, self._stats)
            self._fused, self._has_only_indices = [] if read else [stages[0]], True
        for stage in stages[1:]:
            if not any(stage is chosen for chosen in by_index or ()):
                self._add(stage)
        self._flush()
        self._assign_processes()
        return self._node

    def _add(self, stage: Stage) -> None:
        if stage.kind in _FUNCTIONS:
            if not self._may_join(stage):
                self._flush()
            self._fused.append(stage)
            if has_place(stage) or stage.timeout is not None:
                self._flush()
            return
        if not all(self._may_wait(fused, stage) for fused in self._fused):
            self._flush()
        given = self._node, stage, self._stats[stage.number]
        if stage.kind == "batch":
            self._node = nodes.Group(*given)
            self._fused.append(stage)
        elif stage.kind == "unbatch":
            self._node = nodes.Unbatch(*given)
        elif stage.kind == "shuffle":
            self._node = nodes.Shuffle(*given, self._seed)
        else:
            self._node = _MOVERS[stage.kind](*given)
        for fused in self._fused if stage.kind == "repeat" else ():
            self._repeats[fused.number] = self._repeats.get(fused.number, 0) + 1

    def _may_join(self, stage: Stage) -> bool:
        """A timeout is a task's, so its stage has tasks of its own."""
        if stage.kind == "map_with" or stage.timeout is not None:
            return False
        functions = [fused for fused in self._fused if fused.kind in _FUNCTIONS]
        return all(f.kind != "map_with" and f.workers == stage.workers for f in functions)

    def _may_wait(self, fused: Stage, mover: Stage) -> bool:
        if mover.kind == "unbatch" or not (fused.is_one_to_one or fused.kind == "batch"):
            return False
        if mover.kind == "batch" and isinstance(self._node, sources.Indexed):
            workers = max(stage.workers or 0 for stage in self._fused) or usable_cpus()
            if len(self._node) <= (workers - 1) * (mover.count or 1):  # some would get no batch
                return False
        if mover.kind == "shuffle":
            return self._has_only_indices and fused.kind != "map_with"
        return fused.kind != "batch" or mover.kind in ("take", "shard")

    def _flush(self) -> None:
        fused, self._fused = self._fused, []
        if not fused:
            return
        self._has_only_indices = False
        if len(fused) == 1 and fused[0].function is None:
            self._node = nodes.Collate(self._node, fused[0], self._stats[fused[0].number])
            return
        operations = [
            Operation(
                stage.number,
                stage.kind,
                collate if stage.function is None else stage.function,
                self._is_seeded and stage.function is not None,
                self._repeats.get(stage.number, 0),
            )
            for stage in fused
        ]
        timeout, gpus = fused[-1].timeout, max(stage.gpus for stage in fused)
        chain = Chain(operations, self._seed, is_prompt=timeout is not None)
        name = ".".join(stage.name for stage in fused)
        workers = Workers(self._processes, chain, name, timeout, gpus)
        self._node = Parallel(self._node, fused, workers, self._processes, self._stats)
        self._parallel.append(self._node)

    def _assign_processes(self) -> None:
        """A stage that wants another number of processes than the pool has gets its own."""
        processes = self._processes
        counts = [max(stage.workers or 0 for stage in node.stages) for node in self._parallel]
        has_state = [any(s.kind == "map_with" for s in node.stages) for node in self._parallel]
        pooled = [count for count, own in zip(counts, has_state, strict=True) if not own]
        if processes.given is None and pooled:
            processes.size = max(pooled) if all(pooled) else min(usable_cpus(), MAX_INTERPRETERS)
        for node, count, own in zip(self._parallel, counts, has_state, strict=True):
            if processes.given is not None and not own:
                count = min(count, processes.size)
            node.workers.count = count or processes.size
            node.workers.has_actors = own or node.workers.count != processes.size
            for stats in node.stats:
                stats.workers = node.workers.count
        most = max([workers.count for workers in processes.workers], default=0)
        default = max(_DEFAULT_LIMIT, most * _DEFAULT_LIMIT_FOR_EACH_WORKER)
        processes.stats.limit = self._memory_limit or default
