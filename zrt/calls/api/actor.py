"""The handle of an actor. Any process may have one."""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn, Self

from zrt.calls import protocol
from zrt.calls.api import calling
from zrt.calls.api.future import TaskFuture
from zrt.calls.api.iterator import TaskIterator
from zrt.calls.owner import directory
from zrt.calls.owner.base import ActorRef, Owner
from zrt.calls.packer import name_of
from zrt.calls.scheduling.tasks import Settings, Task
from zrt.framework.errors import FailedPreconditionError


class _Kind(NamedTuple):
    name: str
    methods: frozenset[str] | None  # None if it may have any
    settings: Settings


class _Target:
    def __init__(self, owner: Owner, ref: ActorRef, kind: _Kind, executor: object) -> None:
        self.kind = kind
        self._executor = executor  # held, since one that is dropped shuts down
        self.is_closed = False
        self.classes: tuple[Any, ...] = ()  # known only where it was made
        self.methods: dict[str, tuple[Any, ...]] = {}  # as the packer takes them
        self._owner, self._ref = owner, ref

    def reach(self) -> tuple[Owner, ActorRef]:
        if self._owner.is_inherited:
            owner = directory.usable(self._owner)
            self._owner, self._ref = owner, owner.find(self._ref.id, is_actor=True)
        return self._owner, self._ref


class Method:
    def __init__(self, target: _Target, name: str) -> None:
        self._target, self._name = target, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> TaskFuture[Any]:
        owner, task = self._task(args, kwargs)
        future: TaskFuture[Any] = TaskFuture(owner, task)
        calling.start(owner, task)
        return future

    def iterate(self, /, *args: Any, **kwargs: Any) -> TaskIterator[Any]:
        """For a generator. Other calls may run while it waits for its reader."""
        return TaskIterator(*self._task(args, kwargs), self._target)

    def _task(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Owner, Task]:
        if self._target.is_closed:
            raise FailedPreconditionError("The actor is closed.")
        (owner, ref), settings = self._target.reach(), self._target.kind.settings
        method = self._target.methods.setdefault(self._name, (self._name, *self._target.classes))
        task = calling.new_task(owner, owner.open(), settings, method, args, kwargs)
        return owner, calling.aim_at(owner, task, ref, "method")

    def __reduce__(self) -> Any:
        return getattr, (Actor(self._target), self._name)


class Actor:
    """`handle.method(...)` gives a future. It ends with a `with` block, or with its last handle."""

    __target: _Target

    def __init__(self, target: _Target) -> None:
        object.__setattr__(self, "_Actor__target", target)

    def __getattr__(self, name: str) -> Method:
        kind = self.__target.kind
        if name.startswith("__") or not (kind.methods is None or name in kind.methods):
            raise AttributeError(f"The actor's class {kind.name} has no method '{name}'.")
        return Method(self.__target, name)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(
            f"'{name}' cannot be changed through an actor's handle. Give the actor a method for it."
        )

    __delattr__ = __setattr__

    def __call__(self, /, *args: Any, **kwargs: Any) -> TaskFuture[Any]:
        return Method(self.__target, "__call__")(*args, **kwargs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__target.is_closed = True
        owner, ref = self.__target.reach()
        owner.close_actor(ref, wait=kind is not KeyboardInterrupt)

    def __reduce__(self) -> Any:
        owner, ref = self.__target.reach()
        owner.export(ref)
        return _actor_at, (owner.locator, ref.id, self.__target.kind)

    def __repr__(self) -> str:
        return f"<zrt actor {self.__target.kind.name}>"


def new_actor(
    owner: Owner,
    settings: Settings,
    make: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    executor: object,
) -> Actor:
    task = calling.new_task(owner, owner.open(), settings, make, args, kwargs)
    if task.outcome is not None and task.outcome.error is not None:
        raise task.outcome.error
    methods = None
    if isinstance(make, type) and not hasattr(make, "__getattr__"):
        methods = frozenset(name for name in dir(make) if callable(getattr(make, name, None)))
    ref = owner.new_actor(settings)
    owner.submit(calling.aim_at(owner, task, ref, "construct"))
    target = _Target(owner, ref, _Kind(name_of(make), methods, settings), executor)
    target.classes = task.code
    return Actor(target)


def _actor_at(locator: protocol.Locator, id: int, kind: _Kind) -> Actor:
    owner = directory.owner_at(locator)
    return Actor(_Target(owner, owner.find(id, is_actor=True), kind, None))
