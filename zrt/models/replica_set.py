"""Keeping a model's replicas equal: restoring all of them, and refilling one that is lost."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence

from zrt.client import checkpoint
from zrt.connection.connection import Connection
from zrt.formats.checkpoints.writer import Saved
from zrt.framework import interrupts
from zrt.framework.errors import CancelledError, OpError, UnavailableError
from zrt.models.replica import Replica

_RETRY_SECONDS = 5.0
_log = logging.getLogger(__name__)


class ReplicaSet:
    """Whoever hands out calls asks `can_serve`, and asks again after each `on_change`."""

    def __init__(self, connection: Connection, replicas: Sequence[Replica]) -> None:
        self.replicas = replicas
        self.on_change: Callable[[], None] = lambda: None  # must not block
        self._connection = connection
        self._changing = interrupts.RLock()  # a restore and a refill take turns
        self._retry_at = 0.0
        self._last_problem = ""
        self._is_closed = False
        if len(replicas) > 1:
            connection.death_listeners.add(self._on_death)

    def close(self) -> None:
        self._is_closed = True
        self._connection.death_listeners.discard(self._on_death)

    def can_serve(self, replica: Replica) -> bool:
        """When all are lost, a call goes to any, which loads itself again or says why it cannot."""
        return not replica.is_lost() or not self._healthy()

    def fetch_state(self) -> list[Saved]:
        self._connection.check()
        with self._changing:
            return (self._healthy() or self.replicas)[0].fetch_state()

    def restore(self, update: checkpoint.Update) -> None:
        """From its first moment on, each call sees all of the update, whatever ends this one."""
        self._connection.check()
        with self._changing:
            with interrupts.deferred():
                for replica in self.replicas:
                    replica.schedule(update)
            try:
                for replica in self.replicas:
                    if self.can_serve(replica):
                        replica.catch_up()
            finally:
                self._retry_at = 0.0
                self.refill_if_due()

    def refill_if_due(self) -> None:
        """Each call prompts this, so that an idle model has no timer."""
        if time.monotonic() >= self._retry_at and any(each.is_lost() for each in self.replicas):
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            interrupts.start_thread("zrt-refill", self._refill)
            self.on_change()

    def _healthy(self) -> list[Replica]:
        return [replica for replica in self.replicas if not replica.is_lost()]

    def _on_death(self) -> None:
        self._retry_at = 0.0
        self.refill_if_due()

    def _refill(self) -> None:
        with self._changing:
            for replica in self.replicas:
                if self._is_closed or not replica.is_lost() or not (healthy := self._healthy()):
                    continue
                try:
                    replica.refill_from(healthy[0])
                except (UnavailableError, CancelledError):
                    pass  # another death, which prompts another try, or the cluster's end
                except OpError as error:
                    if not self._is_closed and error.message != self._last_problem:
                        _log.warning("A lost replica is out of service: %s", error.message)
                    self._last_problem = error.message
                self.on_change()
