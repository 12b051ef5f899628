"""Lists, tuples and dicts, nested in any way, as their leaves and back."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from zrt.framework.errors import InvalidArgumentError
from zrt.graph.origins import cited

MAX_NESTING = 100

# Makes a value, or a structure of them, from a flat sequence.
Builder = Callable[[Sequence[Any]], Any]

_CONTAINERS = (list, tuple, Mapping)


def builder_for(structure: Any, visit: Callable[[Any], Builder], depth: int = 0) -> Builder:
    """A builder of structures like this one. `visit` gets each leaf, and gives its builder."""
    if isinstance(structure, str) or not isinstance(structure, _CONTAINERS):  # str is for speed
        return visit(structure)
    if depth >= MAX_NESTING:
        raise InvalidArgumentError(f"Lists, tuples and dicts may nest at most {MAX_NESTING} deep.")
    if isinstance(structure, Mapping):
        entries = [(key, builder_for(item, visit, depth + 1)) for key, item in structure.items()]
        is_ordered = isinstance(structure, collections.OrderedDict)
        mapping = collections.OrderedDict if is_ordered else dict
        return lambda flat: mapping((key, build(flat)) for key, build in entries)
    parts = [builder_for(item, visit, depth + 1) for item in structure]
    sequence = getattr(structure, "_make", list if isinstance(structure, list) else tuple)
    return lambda flat: sequence([build(flat) for build in parts])


def flatten(structure: Any) -> tuple[list[Any], Builder]:
    """The leaves, and a builder that puts other values in their places."""
    leaves: list[Any] = []

    def visit(leaf: Any) -> Builder:
        leaves.append(leaf)
        return itemgetter(len(leaves) - 1)

    return leaves, builder_for(structure, visit)


def leaves_like(like: Any, value: Any, what: str) -> list[Any]:
    """The leaves of `value` in the order of those of `like`. Lists and tuples count as the same."""
    return flatten(_arranged(like, value, what))[0]


def _arranged(like: Any, value: Any, what: str) -> Any:
    if isinstance(like, Mapping) and isinstance(value, Mapping):
        if like.keys() == value.keys():
            return [_arranged(like[key], value[key], what) for key in like]
    elif isinstance(like, list | tuple) and isinstance(value, list | tuple):
        if len(like) == len(value):
            return [_arranged(model, item, what) for model, item in zip(like, value, strict=True)]
    elif not isinstance(like, _CONTAINERS) and not isinstance(value, _CONTAINERS):
        return value
    raise InvalidArgumentError(
        cited(f"{what} differ in structure: {like!r:.200} and {value!r:.200}.")
    )
