"""Letting TensorFlow's session managers open zrt sessions.

`MonitoredSession`, `MonitoredTrainingSession` and `Supervisor` take only a target, and leave it to
`SessionManager` to make the session. TensorFlow picks a runtime by the target's scheme, but only
C++ code can add one. So the manager's own reference to the session module is replaced.
"""

from __future__ import annotations

from typing import Any

from tensorflow.python.client import session as tf_session
from tensorflow.python.training import session_manager

from zrt.tensorflow.session import ManagedSession

# TensorFlow refuses targets of these schemes, so no program that worked is affected.
_SCHEMES = ("ipc://", "file://")


class _SessionModule:
    def __getattr__(self, name: str) -> Any:
        return getattr(tf_session, name)

    def Session(self, target: str | bytes = "", graph: Any = None, config: Any = None) -> Any:
        text = target.decode() if isinstance(target, bytes) else str(target)
        kind = ManagedSession if text.startswith(_SCHEMES) else tf_session.Session
        return kind(target, graph=graph, config=config)


def route_targets() -> None:
    session_manager.session = _SessionModule()
