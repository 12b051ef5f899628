"""From a target string to a post that reaches that cluster."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from zrt.framework.errors import InvalidArgumentError, PermissionDeniedError, UnavailableError
from zrt.protocol.messages import MASTER_INBOX
from zrt.transport.post import Address, Post


class Route(NamedTuple):
    post: Post
    master: Address


def open_route(target: str) -> Route:
    scheme, _, place = target.partition("://")
    if scheme != "ipc" or not place:
        raise InvalidArgumentError(
            f"{target!r} is not a zrt target. Use a cluster's `.target`, what `zrt serve` prints, "
            'or "" for a private cluster.'
        )
    folder = Path(place)
    try:
        owner = (folder / MASTER_INBOX).stat().st_uid
    except PermissionError:
        owner = None
    except OSError:
        raise UnavailableError(f"No cluster is running at {target}.") from None
    if owner != os.geteuid():
        raise PermissionDeniedError(f"The cluster at {target} belongs to another user.")
    post = Post(folder)
    return Route(post, post.address_of(MASTER_INBOX))
