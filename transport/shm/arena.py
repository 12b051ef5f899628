"""The memory that this process owns and others may read.

    free -> live (an array refers to it) -> retired (another process may hold it) -> free

When an array dies no Python code runs: its address is only put in `dropped`, for the next caller.
Python raises interrupts only at calls and loops, so a block moves between the dicts with neither.
It is in `_to_free` whenever its region's map may disagree with them.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import resource
import weakref
from collections.abc import Callable
from typing import NamedTuple

from zrt.framework import interrupts
from zrt.framework.dtypes import Array
from zrt.framework.errors import ResourceExhaustedError
from zrt.transport.shm import data_limit, syscalls
from zrt.transport.shm.budget import Budget, Member
from zrt.transport.shm.meminfo import available_memory
from zrt.transport.shm.reclaimer import Reclaimer, ReclaimState, SpotChecks
from zrt.transport.shm.region import GRAIN, Block, Region
from zrt.transport.shm.syscalls import HUGE_PAGE

_FIRST_REGION_BYTES = 8 << 30
_UNCHECKED_BYTES = 32 << 20  # Taken between two looks at the machine's free memory.
_SPARE_BYTES = 64 << 20  # Left to the rest of the machine.
_EAGER_ZEROS_BYTES = 32 << 20
_BYTES_WORTH_A_CHECK = 256 << 10  # Fresh memory that costs about as much as testing one lock.
_ROUTINE_CHECKS = 4
_RECLAIM_CHECKS = 32
# How long to wait for the other members of a budget: before refusing, and before each message.
_ANSWER_SECONDS = 0.5
_BRIEF_ANSWER_SECONDS = 0.01
_SAMPLE_CPU_NANOSECONDS = 5_000_000
_log = logging.getLogger(__name__)


class Usage(NamedTuple):
    """Bytes of the arena: under this process's arrays, kept for reuse, held only by others."""

    in_use: int
    idle: int
    held: int


class Arena:
    def __init__(self, reclaimer: Reclaimer, collect_leases: Callable[[int | None], None]) -> None:
        self.last_refusal: str | None = None
        self.dropped: dict[int, object] = {}
        self._reclaimer = reclaimer
        self._collect_leases = collect_leases
        self._lock = interrupts.RLock()
        self._busy = False
        self._member: Member | None = None
        self._regions: list[Region] = []
        self._live: dict[int, Block] = {}
        self._retired: dict[int, Block] = {}
        self._retired_checks = SpotChecks(self._retired)
        self._to_free: dict[int, Block] = {}
        self._in_use = 0
        self._charges: dict[object, int] = {}
        self._unchecked = 0
        self._held = 0
        self._is_sampling = False
        self._child_pins: list[Array] = []

    def join(self, budget: Budget | None) -> None:
        """Count this arena's arrays towards a limit."""
        with self._lock:
            if self._member is None or self._member.budget is not budget:
                self._member = None if budget is None else Member(budget, self._free_all)
            self._publish()

    def renew_data_limit(self) -> None:
        """Without the C extension, before new work: take over what the other members have freed."""
        with self._lock:
            if self._member is not None and not self._busy:
                if self._member.used_by_others() > data_limit.UNCOUNTED_BYTES:
                    self._member.refresh_others(_BRIEF_ANSWER_SECONDS)
                self._exclusively(lambda: self._free_unread(_ROUTINE_CHECKS))
                self._publish()
                self.last_refusal = (
                    f"Cannot allocate an array: memory_limit is {_amount(self._member.limit)}. "
                    "Raise memory_limit or use smaller tensors."
                )
                if not self._is_sampling:
                    self._is_sampling = True
                    interrupts.start_thread("zrt-sampler", self._sample)

    def _sample(self) -> None:
        """Tell the other members of the memory that this process takes outside the arena."""
        while syscalls.sleep_for_cpu_time(_SAMPLE_CPU_NANOSECONDS):
            with self._lock:
                self._publish()

    def empty(self, size: int, *, user_writable: bool = False) -> Array | None:
        """At least `size` bytes, or None if this process can have no shared memory now."""
        with self._lock:
            if self._busy:
                return None
            try:
                self._busy = True
                if (block := self._find(size)) is None:
                    return None
                memory = block.region.bytes_of(block)
                block.user_writable = user_writable
                self._take(block, memory)
                return memory
            finally:
                self._busy = False

    def allocate(self, size: int, zeroed: bool) -> int | None:
        """For numpy: a block's address, 0 to refuse, or None to leave it to numpy's allocator.

        The caller writes the zeros.
        """
        block = None
        try:
            with self._lock:
                if self._busy:  # A finalizer is allocating in the middle of the arena's own work.
                    return None
                try:
                    self._busy = True
                    # The system's zeros cost nothing until written, but no limit could count them.
                    lazy = zeroed and size > _EAGER_ZEROS_BYTES and self._member is None
                    if (block := self._find(size, only_warm=lazy)) is None:
                        return None
                    self._take(block, None)
                finally:
                    self._busy = False
        except ResourceExhaustedError:
            return 0
        except BaseException:
            if block is not None and block.is_taken:
                self.dropped[block.address] = None
            raise
        return block.address

    def charge(self, size: int) -> Callable[[], object]:
        """The result ends the charge. It takes no lock, so a finalizer may call it."""
        key = object()
        with self._lock:
            if (member := self._member) is not None and size:
                self._exclusively(lambda: self._claim(member, size))
                self._charges[key] = size
                if self._is_short_of(0):
                    self._exclusively(lambda: self._give_back(math.inf))
        return functools.partial(self._charges.pop, key, None)

    def block_at(self, address: int) -> Block | None:
        """The block under a live array."""
        for region in self._regions:
            if 0 <= address - region.address < region.size:
                return self._live.get(region.start_of_block_at(address))
        return None

    def pin(self, block: Block) -> Array:
        """A live block's bytes, which stay as they are, but do not count as a use of the block."""
        with self._lock:
            if (memory := block.pinned_by()) is None:
                memory = block.region.bytes_of(block)
                block.pin = weakref.ref(memory, self._reclaimer.notify)
            return memory

    def take_over(self, block: Block) -> bool:
        """Make its pin a block's only array, if the array that the block had is dead."""
        with self._lock:
            if self._busy or block.address not in self.dropped:
                return False
            memory, block.pin, block.user_writable = block.pinned_by(), None, False
            self._take(block, memory)
            return True

    def is_read(self, block: Block) -> bool:
        """Whether some process may still have an array over the block."""
        with self._lock:
            return block in (self._live.get(block.address), self._retired.get(block.address))

    def usage(self) -> Usage:
        with self._lock:
            self._exclusively(lambda: self._free_unread(None))
            idle = sum(region.idle_bytes() for region in self._regions)
            return Usage(self._in_use, idle, self._held)

    def reclaim(self, idle_since: float, *, thorough: bool) -> ReclaimState:
        """Give back what has been idle since then, and close the regions that this empties."""

        def give_back() -> None:
            while self._free_unread(None if thorough else _RECLAIM_CHECKS):
                pass
            self._give_back(idle_since)
            unused = [region for region in self._regions if region.is_unused()]
            self._regions = [region for region in self._regions if region not in unused]
            for region in unused:
                region.file.close()
            self._publish()

        with self._lock:
            self._exclusively(give_back)
            if self._retired or any(region.may_give_back() for region in self._regions):
                return ReclaimState.PENDING
            return ReclaimState.QUIET if self._regions else ReclaimState.EMPTY

    def before_fork(self) -> None:
        """Give the child a snapshot: from now on, neither process writes to the live blocks' file.

        The child gets holds too, so that the arrays it inherits outlive the parent's.
        """
        self._lock.acquire()
        by_region = {region: self._inheritable(region) for region in self._regions}
        for region, blocks in by_region.items():
            region.make_private(blocks)
            for block in blocks:
                block.ever_lent = True
        with contextlib.suppress(OSError):
            for region, blocks in by_region.items() if by_region and syscalls.can_share() else ():
                ranges = [(block.offset, block.size) for block in blocks]
                self._child_pins += [syscalls.pin_locks(region.file, ranges)] if ranges else []

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            for region in self._regions:
                region.detach(self._inheritable(region))
        else:
            self._child_pins.clear()
            self._lock.release()

    def _inheritable(self, region: Region) -> list[Block]:
        blocks = (block for address, block in self._live.items() if address not in self.dropped)
        return [block for block in blocks if block.region is region]

    def _exclusively(self, work: Callable[[], object]) -> None:
        if not self._busy:
            try:
                self._busy = True
                work()
            finally:
                self._busy = False

    def _find(self, wanted: int, *, only_warm: bool = False) -> Block | None:
        """A block whose memory is reserved: a free one, or one whose array has just died."""
        size = -(-wanted // GRAIN) * GRAIN
        self._collect_leases(_ROUTINE_CHECKS)
        if len(self.dropped) <= _ROUTINE_CHECKS:  # A repeated step asks for what it dropped.
            for address in list(self.dropped):
                old = self._live.get(address)
                fits = old and old.size == size and not old.is_private
                if old and fits and old.pinned_by() is None and not old.is_held():
                    return Block(old.region, old.offset, size, address)
        self._free_unread(_ROUTINE_CHECKS)
        if self._member is not None:
            self._claim(self._member, wanted)
        block = self._find_room(size)
        if block is not None and not block.region.cold_bytes(block):
            return block
        if self._free_unread(_ROUTINE_CHECKS + size // _BYTES_WORTH_A_CHECK):
            block = self._find_room(size)
        cold = size if block is None else block.region.cold_bytes(block)
        if cold and self._is_short_of(cold):
            self._free_unread(None)
            self._give_back(math.inf)
            if size > (available := available_memory() - _SPARE_BYTES):
                raise self._refuse(
                    wanted,
                    f"only {_amount(max(0, available))} are free on this machine or in its "
                    "cgroup. Drop results that are no longer needed, or use smaller tensors",
                )
        if cold and only_warm:
            return None
        return self._reserve(size, wanted)

    def _claim(self, member: Member, wanted: int) -> None:
        """Stay within the limit. Publishing comes first, so two processes cannot both just fit."""
        for attempt in range(3):
            if attempt:
                self._free_unread(None)
            if attempt == 2 and self._in_use + self._charged() + wanted <= member.limit:
                member.refresh_others(_ANSWER_SECONDS)
            self._publish(wanted)
            in_use = self._in_use + self._charged() + member.used_by_others()
            if in_use + wanted <= member.limit:
                return
            self._publish()
        raise self._refuse(
            wanted,
            f"memory_limit is {_amount(member.limit)}, and {_amount(in_use)} are in use. "
            "Raise memory_limit or use smaller tensors",
        )

    def _publish(self, wanted: int = 0) -> None:
        if (member := self._member) is not None:
            used, outside = self._in_use + self._charged() + wanted, data_limit.current.used()
            member.publish(used + outside, max(used, self._reserved()) + outside)
            if data_limit.current.is_on:
                left = member.limit - member.used_by_others() - self._in_use
                data_limit.current.allow(max(left, outside))

    def _reserved(self) -> int:
        return sum(region.warm_bytes() for region in self._regions) - self._held + self._charged()

    def _charged(self) -> int:
        return sum(self._charges.copy().values())

    def _free_all(self) -> None:
        try:
            self.reclaim(math.inf, thorough=True)
        except OSError as error:
            _log.warning("Could not give shared memory back: %s", error)

    def _reserve(self, size: int, wanted: int) -> Block | None:
        if (block := self._find_room(size)) is None:
            largest = max((region.size for region in self._regions), default=0)
            span = max(first_region_bytes(), 2 * largest, 2 * size)
            try:
                region = Region(-(-span // HUGE_PAGE) * HUGE_PAGE)
            except OSError as error:  # No memory files, or a limit on address space or file size.
                syscalls.raise_if_foreign(error)
                return None
            self._regions = [*self._regions, region]
            block = Block(region, 0, size, region.address)
        self._reclaimer.start()
        try:
            block.region.warm_up(block)
        except OSError as error:
            syscalls.raise_if_foreign(error)
            raise self._refuse(wanted, f"the system refused ({error.strerror})") from None
        return block

    def _find_room(self, size: int) -> Block | None:
        for region in self._regions:
            if size <= region.size and (block := region.find_room(size)) is not None:
                return block
        return None

    def _is_short_of(self, cold: int) -> bool:
        """Whether to give idle memory back before taking this much more."""
        if (member := self._member) is not None:
            others = member.reserved_by_others()
            if self._reserved() + others + cold > member.limit + 2 * HUGE_PAGE:
                member.refresh_others(0)
                return True
        self._unchecked += cold
        if self._unchecked < _UNCHECKED_BYTES:
            return False
        if cold > available_memory() - _SPARE_BYTES:
            return True
        self._unchecked = 0
        return False

    def _take(self, block: Block, memory: Array | None) -> None:
        """Make the block live: as long as `memory` is, or else until numpy frees it."""
        address = block.address
        if not (is_reused := address in self._live):
            self._to_free[address] = block
            block.region.mark_taken(block)
        if memory is not None:
            drop = functools.partial(self.dropped.__setitem__, address)
            block.watchers = weakref.ref(memory, drop), weakref.ref(memory, self._reclaimer.notify)
        self._live[address] = block
        block.is_taken = True
        if is_reused:
            del self.dropped[address]
        else:
            self._in_use += block.size
            del self._to_free[address]

    def _free_unread(self, checks: int | None) -> bool:
        """Free the blocks that no process can read. Returns whether there were any."""
        self._collect_leases(checks)
        for address in list(self.dropped):
            if (block := self._live.get(address)) is not None:
                if block.pinned_by() is not None:
                    continue
                if block.is_private:
                    block.region.make_shared(block)
                (self._retired if block.ever_lent else self._to_free)[address] = block
                self._held += block.size if block.ever_lent else 0
                self._in_use -= block.size
                del self._live[address]
            del self.dropped[address]
        if self._retired:
            for address in self._retired_checks.pick(checks):
                if not (block := self._retired[address]).is_held():
                    self._to_free[address] = block
                    self._held -= block.size
                    del self._retired[address]
        if not self._to_free:
            return False
        for block in self._to_free.values():
            block.region.mark_free(block)
        self._to_free.clear()
        return True

    def _give_back(self, idle_since: float) -> None:
        for region in self._regions:
            region.give_back(idle_since)

    def _refuse(self, wanted: int, reason: str) -> ResourceExhaustedError:
        self._publish()
        self.last_refusal = f"Cannot allocate {_amount(wanted)}: {reason}."
        return ResourceExhaustedError(self.last_refusal)


def first_region_bytes() -> int:
    """Every worker maps every other's regions, so a limit on address space calls for small ones."""
    space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return _FIRST_REGION_BYTES if space < 0 else min(_FIRST_REGION_BYTES, space // 64)


def _amount(size: float) -> str:
    return f"{size:.0f} bytes ({size / (1 << 20):,.1f} MiB)"
