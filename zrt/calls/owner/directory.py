"""Finding an executor from any process."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

from zrt.calls import protocol
from zrt.calls.owner import base
from zrt.calls.owner.base import Owner
from zrt.framework.errors import FailedPreconditionError
from zrt.transport.endpoint import Endpoint, host_of

_lock = threading.RLock()
# In one of an executor's interpreters: that executor, the endpoint, and the guest's `Host`.
_home: tuple[protocol.Locator, Endpoint, Any] | None = None


def set_home(locator: protocol.Locator, endpoint: Endpoint, host: Any) -> None:
    global _home
    _home = locator, endpoint, host


def home() -> Owner | None:
    return None if _home is None else owner_at(_home[0])


def usable(owner: Owner) -> Owner:
    """Itself, unless it came through a fork. A template is forked before it has a locator."""
    if not owner.is_inherited:
        return owner
    if _home is not None and _home[0].owner == owner.id:
        return owner_at(_home[0])
    if owner.locator is None:
        raise FailedPreconditionError(
            "This executor was inherited through a fork before its first task. Make one here."
        )
    return owner_at(owner.locator)


def owner_at(locator: protocol.Locator) -> Owner:
    if (known := base.owners.get(locator.owner)) is not None:
        return known
    from zrt.calls.owner.guest import Guest

    with _lock:
        if locator.owner not in base.owners:
            if _home is not None and _home[0].owner == locator.owner:
                guest = Guest(*_home)
            elif os.path.exists(Path(locator.folder, locator.address.partition("/")[2])):
                guest = Guest(
                    locator, Endpoint(Path(locator.folder), host_of(locator.address)), None
                )
            else:
                raise FailedPreconditionError(
                    "The executor has been shut down, or its client is on another host. From "
                    "there, only its own tasks and actors can reach it."
                )
            base.owners[locator.owner] = guest
        return base.owners[locator.owner]


def _renew_in_child() -> None:
    global _home, _lock
    _home, _lock = None, threading.RLock()


os.register_at_fork(after_in_child=_renew_in_child)
