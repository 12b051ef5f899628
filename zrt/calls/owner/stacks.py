"""A runtime's requests for the stacks of its tasks. The caller holds the runtime's lock."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial

from zrt.calls import protocol
from zrt.calls.launch.launcher import Launcher
from zrt.calls.scheduling.tasks import Task
from zrt.transport.endpoint import Address

_ANSWER_SECONDS = 5.0
_SETTLE_SECONDS = 0.01


class StackRequests:
    def __init__(
        self,
        launcher: Launcher,
        address: Address,
        after: Callable[[float, Callable[[], object]], None],
        change: Callable[..., object],
    ) -> None:
        self._launcher = launcher
        self._address = address
        self._after = after
        self._change = change
        self._numbers = itertools.count(1)
        self._open: dict[int, Callable[[str], None]] = {}

    def ask(self, task: Task, then: Callable[[str], None]) -> None:
        """`then` is called later. The stack is empty unless the task ran throughout."""
        process, number = task.process, next(self._numbers)
        if process is None or task.outcome is not None:
            self._after(0, partial(self._change, then, ""))
            return
        if any(len(batch.tasks) > 1 for batch in process.batches):  # it may not have begun
            self._after(_SETTLE_SECONDS, partial(self._change, self.ask, task, then))
            return
        self._open[number] = lambda text: then(text if task.process is process else "")
        info = process.link.info
        self._launcher.tell(info, protocol.AskStack(info.address, number, self._address))
        silence = protocol.Stack(number, "  No stack. The process's worker did not answer.")
        self._after(_ANSWER_SECONDS, partial(self._change, self.on_answer, silence))

    def on_answer(self, stack: protocol.Stack) -> None:
        if then := self._open.pop(stack.number, None):
            then(stack.text)
