"""Lists, tuples and dicts, nested in any way, as a flat list of leaves and back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from zrt.framework.errors import InvalidArgumentError
from zrt.graph.state import cited


def flatten(like: Any, value: Any, whose: str) -> list[Any]:
    """What `value` has where `like` has its leaves. Lists and tuples count as alike."""
    if isinstance(like, dict) and isinstance(value, dict) and like.keys() == value.keys():
        pairs: Iterable[Any] = ((like[key], value[key]) for key in like)
    elif _is_sequence(like) and _is_sequence(value) and len(like) == len(value):
        pairs = zip(like, value, strict=True)
    elif not any(isinstance(item, dict | list | tuple) for item in (like, value)):
        return [value]
    else:
        raise InvalidArgumentError(
            cited(f"{whose} differ in structure: {like!r:.200} and {value!r:.200}.")
        )
    return [leaf for model, item in pairs for leaf in flatten(model, item, whose)]


def rebuild(like: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(like, dict):
        return {key: rebuild(item, leaves) for key, item in like.items()}
    if not _is_sequence(like):
        return next(leaves)
    items = [rebuild(item, leaves) for item in like]
    return like._make(items) if hasattr(like, "_make") else type(like)(items)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple)
