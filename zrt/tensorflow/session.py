"""TensorFlow's session type, with zrt underneath.

TensorFlow's own code checks feeds, takes sparse values and nested fetches apart, and puts results
together. Only the methods that would call its C++ runtime are replaced.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.client import session as tf_session
from tensorflow.python.framework import errors_impl

from zrt.client.session import RecoveringSession
from zrt.client.session import Session as ZrtSession
from zrt.framework import interrupts
from zrt.framework.errors import Code, FailedPreconditionError, OpError, UnimplementedError

_CHECKPOINT_OPS = frozenset({"RestoreV2", "SaveV2", "SaveSlices"})
_PATH_OPS = frozenset({"ShardedFilename", "StringJoin"})
_LOST = "was lost with its worker"


class _LostStateError(tf.errors.FailedPreconditionError, tf.errors.AbortedError):  # type: ignore[misc]
    """`MonitoredSession` goes back to its last checkpoint after an `AbortedError`."""

    def __init__(self, node_def: Any, op: Any, message: str, *args: Any) -> None:
        tf.errors.OpError.__init__(self, node_def, op, message, int(Code.FAILED_PRECONDITION))


class Session(tf.Session):  # type: ignore[misc]
    """A `tf.compat.v1.Session` on the zrt cluster at `target`, or on a private one."""

    _kind = ZrtSession

    def __init__(self, target: str | bytes = "", graph: Any = None, config: Any = None) -> None:
        self._zrt: ZrtSession | None = None
        self._zrt_lock = interrupts.RLock()
        # The direct parent finds its own parent by the name `Session`, which users may rebind.
        tf_session.BaseSession.__init__(self, "", graph, config)
        self._default_graph_context_manager = self._default_session_context_manager = None
        self._target = tf.compat.as_bytes(target or "")

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Any:
        return self._run(None, fetches, feed_dict, options, run_metadata)

    def make_callable(
        self, fetches: Any, feed_list: Sequence[Any] | None = None, accept_options: bool = False
    ) -> Callable[..., Any]:
        """With a list of feeds, the parent's callable goes through `run`."""
        function: Callable[..., Any] = super().make_callable(
            fetches, () if feed_list is None else feed_list
        )
        if accept_options and feed_list is None:
            return lambda options=None, run_metadata=None: function(
                options=options, run_metadata=run_metadata
            )
        return function

    def partial_run_setup(self, fetches: Any, feeds: Any = None) -> NoReturn:
        with _tensorflow_errors(self.graph):
            raise UnimplementedError("zrt has no partial_run. Use run.")

    def list_devices(self) -> list[Any]:
        with _tensorflow_errors(self.graph):
            devices = self._open().list_devices()
        return [tf_session._DeviceAttributes(*device, 0) for device in devices]

    def close(self) -> None:
        with self._zrt_lock:
            super().close()
            session, self._zrt = self._zrt, None
        if session is not None:
            session.close()

    def __del__(self) -> None:
        self._zrt = None  # it closes itself, on a thread that holds no lock
        if hasattr(self, "_session"):
            super().__del__()

    @staticmethod
    def reset(target: str | bytes, containers: Any = None, config: Any = None) -> None:
        with _tensorflow_errors(None):
            if containers:
                raise UnimplementedError("zrt resets all containers at once: name none.")
            ZrtSession.reset(tf.compat.as_str(target))

    def _open(self) -> ZrtSession:
        """As in TensorFlow, the graph is first read at the first run: gradients change nodes."""
        with self._zrt_lock:
            if self._closed:
                raise RuntimeError("Attempted to use a closed Session.")
            if self._zrt is None:
                self._zrt = self._kind(self._target.decode(), self.graph, self._config)
            return self._zrt

    def _do_run(
        self,
        handle: object,
        targets: Sequence[Any],
        fetches: Sequence[Any],
        feeds: Mapping[Any, Any],
        options: Any,
        run_metadata: Any,
    ) -> list[Any]:
        values, as_given = {}, {}
        for key, value in feeds.items():
            if value.dtype.hasobject and not value.ndim and _is_checkpoint_path(key.deref()):
                # The Saver expects its files in this process's working folder, not the workers'.
                path = os.fsencode(value.item())
                value = os.path.join(os.getcwdb(), path)
                as_given[value] = path
            values[key.deref().name] = value
        names = [each.name for each in (*fetches, *targets)]
        results = self._step(names, values, options, run_metadata)[: len(fetches)]
        return [as_given.get(each, each) if type(each) is bytes else each for each in results]

    def _make_callable_from_options(self, callable_options: Any) -> Callable[..., list[Any]]:
        """Keras's graph mode runs its steps through this."""
        if callable_options.tensor_connection:
            with _tensorflow_errors(self.graph):
                raise UnimplementedError("zrt cannot feed one tensor to another. Feed an array.")
        fetches = [self.graph.as_graph_element(name) for name in callable_options.fetch]
        targets = [self.graph.as_graph_element(name) for name in callable_options.target]
        names = [each.name for each in fetches] + [getattr(t, "op", t).name for t in targets]

        def call(*values: Any, run_metadata: Any = None) -> list[Any]:
            feeds = dict(zip(callable_options.feed, values, strict=True))
            results = self._step(names, feeds, callable_options.run_options, run_metadata)
            return results[: len(fetches)]

        return call

    def _step(
        self, names: list[str], feeds: Mapping[str, Any], options: Any, run_metadata: Any
    ) -> list[Any]:
        if run_metadata is not None:
            run_metadata.Clear()
        with _tensorflow_errors(self.graph):
            results = self._open().run(names, feeds, options, run_metadata)
        return [_unwrapped(result) for result in results]


class ManagedSession(Session):
    """What a `SessionManager` opens, at the start and after each failure."""

    _kind = RecoveringSession


def _is_checkpoint_path(tensor: Any) -> bool:
    tensors = [tensor]
    for each in tensors:
        for op in each.consumers():
            if op.inputs[0] is each:
                if op.type in _CHECKPOINT_OPS:
                    return True
                if op.type in _PATH_OPS:
                    tensors += op.outputs
    return False


def _unwrapped(result: Any) -> Any:
    """TensorFlow gives a scalar as a numpy scalar, or as bytes."""
    return result[()] if isinstance(result, np.ndarray) and not result.ndim else result


@contextlib.contextmanager
def _tensorflow_errors(graph: Any) -> Iterator[None]:
    try:
        yield
    except OpError as error:
        op = None
        with contextlib.suppress(KeyError, ValueError):  # it may be a node that zrt made
            op = graph.get_operation_by_name(error.node) if graph and error.node else None
        kind = errors_impl.exception_type_from_error_code(int(error.code))
        if isinstance(error, FailedPreconditionError) and _LOST in error.message:
            kind = _LostStateError
        raise kind(op and op.node_def, op, error.message) from error.__cause__
