"""Log records, which are made in a process and written by its owner's handlers.

A fork's loggers keep their filters and handlers, so that filters see the task's variables, and code
that asks `if not logger.handlers` adds no second one. Those handlers only pass records on.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import logging
import pickle
import weakref
from collections.abc import Callable, Iterator, Mapping, Set
from logging import Handler, Logger, LogRecord
from typing import Any, NamedTuple

from zrt.calls import recent_warnings

_Fields = dict[str, Any]
_numbered: weakref.WeakValueDictionary[int, Handler] = weakref.WeakValueDictionary()
_next_number = itertools.count()
_inherited: dict[Logger, list[Handler]] = {}
_filtered_loggers: set[Logger] = set()  # those that inherited filters
_last_loggers: set[Logger] = set()  # those that did not propagate at the fork
_forwarder: Forwarding | None = None


class Sent(NamedTuple):
    """An inherited handler is known by its number, and any other by its `_destination`."""

    fields: _Fields
    is_filtered: bool = False  # by its logger
    was_written: bool = False  # by a handler of the process's own
    skipped: Set[object] = frozenset()
    passed: Mapping[object, _Fields | None] = {}  # their filters have run, and may give a record
    last: str | None = None  # the logger at which the process has ended propagation


def _loggers() -> list[Logger]:
    found = [logging.root, *logging.root.manager.loggerDict.values()]
    return [logger for logger in found if isinstance(logger, Logger)]


def _path_of(record: LogRecord) -> Iterator[Logger]:
    logger: Logger | None = logging.getLogger(record.name)
    while logger is not None:
        yield logger
        logger = logger.parent if logger.propagate else None


def _number_of(handler: Handler) -> int | None:
    return next((number for number, known in list(_numbered.items()) if known is handler), None)


def _destination(logger: Logger, handler: Handler) -> object:
    """Equal for the handlers that the same code adds in two processes."""
    name = getattr(handler, "baseFilename", None)
    name = name or getattr(getattr(handler, "stream", None), "name", None)
    return (logger.name, type(handler).__name__, name.strip("<>")) if type(name) is str else ()


# In the owner


def before_fork() -> None:
    for logger in _loggers():
        for handler in logger.handlers:
            if _number_of(handler) is None:
                _numbered[next(_next_number)] = handler


def write(data: bytes) -> None:
    sent: Sent = pickle.loads(data)
    record = logging.makeLogRecord(sent.fields)
    first = logging.getLogger(record.name)
    if not any(sent[1:]):
        first.handle(record)
        return
    if first.disabled or not (sent.is_filtered or first.filter(record)):
        return
    if not (sent.was_written or first.hasHandlers()):
        first.callHandlers(record)  # for the last resort
    for logger in _path_of(record):
        for handler in [h for h in logger.handlers if record.levelno >= h.level]:
            if (number := _number_of(handler)) in sent.passed:
                own = sent.passed[number]
                with handler.lock or contextlib.nullcontext():
                    handler.emit(logging.makeLogRecord(own) if own else record)
            elif sent.skipped.isdisjoint([number, _destination(logger, handler)]):
                handler.handle(record)
        if logger.name == sent.last:
            break


# In a process


def enter_template() -> None:
    """Whether a logger is disabled or propagates is for the owner to say, as that is now."""
    for logger in _loggers():
        if not logger.propagate:
            _last_loggers.add(logger)
        if logger.filters:
            _filtered_loggers.add(logger)
        logger.propagate, logger.disabled = True, False
        _inherited[logger] = list(logger.handlers)
        for handler in logger.handlers:
            vars(handler).update(handle=functools.partial(_pass_on, handler), flush=bool)


def has_inherited_handlers(logger: Logger) -> bool:
    return bool(_inherited.get(logger))


def _pass_on(handler: Handler, record: LogRecord) -> None:
    if not any(handler in _inherited.get(logger, ()) for logger in _path_of(record)):
        type(handler).handle(handler, record)  # a task has added it to another logger
    elif _forwarder is not None:
        _forwarder.handle(record)


def stop_forwarding() -> None:
    """In a task's own fork, which has no connection. Its handlers write as in any fork."""
    for logger in _last_loggers:
        logger.propagate = False
    for handler in itertools.chain(*_inherited.values()):
        vars(handler).pop("handle", None)
        vars(handler).pop("flush", None)
    for table in _inherited, _filtered_loggers, _last_loggers:
        table.clear()


class Forwarding(Handler):
    """Sends each record once, however many handlers pass it on."""

    def __init__(self, send: Callable[[bytes], object]) -> None:
        global _forwarder
        super().__init__()
        self._send = send
        self._done: weakref.WeakSet[LogRecord] = weakref.WeakSet()
        _forwarder = self

    def emit(self, record: LogRecord) -> None:
        if record in self._done:
            return
        self._done.add(record)
        try:
            sent = self._describe(record)
            self._send(pickle.dumps(sent))
            if record.levelno >= logging.WARNING:
                recent_warnings.remember(sent.fields["msg"])
        except Exception:
            self.handleError(record)

    def _describe(self, record: LogRecord) -> Sent:
        skipped, passed = set[object](), dict[object, _Fields | None]()
        path, was_written, is_reached = list(_path_of(record)), False, True
        for logger in path:
            inherited = _inherited.get(logger, [])
            for handler in inherited if is_reached else ():
                if handler not in logger.handlers:
                    skipped.add(_number_of(handler))
                elif handler.filters and record.levelno >= handler.level:
                    if not (result := handler.filter(record)):
                        skipped.add(_number_of(handler))
                        continue
                    is_new = isinstance(result, LogRecord) and result is not record
                    passed[_number_of(handler)] = _fields_of(result) if is_new else None
            for handler in logger.handlers:
                if handler is not self and handler not in inherited:
                    was_written = True
                    if record.levelno >= handler.level and (same := _destination(logger, handler)):
                        skipped.add(same)
            is_reached &= logger not in _last_loggers
        last = None if path[-1].propagate else path[-1].name
        is_filtered = path[0] in _filtered_loggers
        return Sent(_fields_of(record), is_filtered, was_written, skipped, passed, last)


def _fields_of(record: Any) -> _Fields:
    sent = copy.copy(record)
    logging.Formatter().format(sent)  # this sets its message and its exception's text
    sent.msg, sent.args, sent.exc_info = sent.message, None, None
    return {name: _plain(value) for name, value in vars(sent).items()}


def _plain(value: Any) -> Any:
    """An `extra` field that the owner may be unable to unpickle goes as its text."""
    with contextlib.suppress(Exception):
        if b"__main__" not in pickle.dumps(value) or isinstance(value, str):
            return value
    return repr(value)
