"""Changing an object in place to another version of it, and keeping what this process changed."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

from zrt.values.program import internals, leaves, structure
from zrt.values.program.internals import same_items
from zrt.values.program.reach import Contents
from zrt.values.program.structure import ABSENT, BY_NAME, Aspect, kind_of

# All that differs from the object's home, by aspect: `Items` or `Keyed`.
Changes: TypeAlias = dict[str, Any]
_HAS_ORDER = structure.DICT, structure.ORDERED, structure.ATTRIBUTES


class Keyed(NamedTuple):
    values: dict[Any, tuple[int, Any]]  # each with the stamp of when it was set
    order: list[Any]  # the new keys; or all, if the old ones have moved
    has_moved: bool = False


class Items(NamedTuple):
    length: int
    places: list[int]
    values: list[Any]

    def applied_to(self, first: list[Any]) -> list[Any]:
        items = first[: self.length] + [None] * (self.length - len(first))
        for place, value in zip(self.places, self.values, strict=True):
            items[place] = value
        return items


_UNCHANGED = Keyed({}, [])


def make(
    aspect: Aspect,
    base: Contents,
    before: Contents,
    now: Contents,
    earlier: Any,
    stale: set[int],
    stamp: int,
) -> Keyed | Items:
    """`stale` are the ids of objects that count as other ones."""
    if not aspect.is_keyed:
        items, kept = now[1], [] if aspect is structure.SET else before[1]  # a set has no order
        places = {*(earlier.places if earlier else ()), *range(len(kept), len(items))}
        places.update(itertools.compress(itertools.count(), map(operator.is_not, kept, items)))
        places.update(
            place for place, item in enumerate(items if stale else ()) if id(item) in stale
        )
        ordered = sorted(filter(len(items).__gt__, places))
        return Items(len(items), ordered, [items[place] for place in ordered])
    old, new = dict(zip(*before, strict=True)), dict(zip(*now, strict=True))
    values = dict(earlier.values) if earlier else {}
    for key, value in new.items():
        if old.pop(key, ABSENT) is not value or id(value) in stale:
            values[key] = stamp, value
    first = set(base[0]) if old else set()
    for key in old:
        values[key] = stamp, ABSENT
        if key not in first:
            del values[key]
    kept = list(filter(new.__contains__, base[0]))
    has_moved = aspect in _HAS_ORDER and now[0][: len(kept)] != kept
    return Keyed(values, now[0][0 if has_moved else len(kept) :], has_moved)


class Version(NamedTuple):
    changes: Changes
    parts: tuple[object, object]  # those that the changes came in, which are held
    home: str  # the id of the object's part
    origin: str = ""
    stamp: int = 0


class Patched:
    """An object here, and the version that it was last given."""

    def __init__(self, target: Any, items: list[Any] | None, home: str) -> None:
        """`items` are those that a list, a set or a deque came with."""
        self.target = target
        self.version = Version({}, (None, None), home)
        self._first = self._given = items or []
        self._orders: dict[Aspect, list[Any]] = {}
        self._saved: dict[tuple[Aspect, Any, int], Any] = {}  # for a return to an earlier version

    def switch(self, version: Version) -> None:
        before, changes = self.version.changes, version.changes
        for aspect in map(BY_NAME.__getitem__, before.keys() | changes.keys()):
            assert aspect.put is not None
            if aspect.is_keyed:
                old = before.get(aspect.name, _UNCHANGED)
                self._merge(aspect, old, changes.get(aspect.name, _UNCHANGED))
            elif same_items(list(aspect.view(self.target)), self._given):
                items = changes.get(aspect.name)
                aspect.put(self.target, items.applied_to(self._first) if items else self._first)
                self._given = list(aspect.view(self.target))
        self.version = version

    def _merge(self, aspect: Aspect, old: Keyed, new: Keyed) -> None:
        target, own, saved = self.target, aspect.view(self.target), self._saved
        put: Any = aspect.put
        if aspect not in self._orders:
            self._orders[aspect] = list(own)
        for key in {**new.values, **old.values}:
            before, given = old.values.get(key, (0, ABSENT))
            stamp, value = new.values.get(key, (0, ABSENT))
            if stamp != before:
                if own.get(key, ABSENT) is not given:
                    saved[aspect, key, before] = own.get(key, ABSENT)
                put(target, key, saved.pop((aspect, key, stamp), value))
        if aspect in _HAS_ORDER:
            own = aspect.view(target)
            order = new.order if new.has_moved else [*self._orders[aspect], *new.order]
            wanted = {key: own[key] for key in order if key in own}
            if list(filter(wanted.__contains__, own)) != list(wanted):
                for key, value in wanted.items():
                    put(target, key, ABSENT)
                    put(target, key, value)


def items_of(objects: Iterable[Any]) -> dict[int, list[Any]]:
    """By id, what each list, set and deque holds now."""
    found = {}
    for item in objects:
        for aspect in kind_of(type(item)).aspects[:1]:
            if aspect.put and not aspect.is_keyed:
                found[id(item)] = list(aspect.view(item))
    return found


def adopt(own: Any, sent: Any, loaded: dict[int, Any], taken: dict[int, Any]) -> list[Any]:
    """Let the objects that a module's import made stand for those that were just `loaded`.

    Other things here may refer to them. `taken` has those that stand for something already.
    Gives the random generators that were kept.
    """
    fresh, owns = set(map(id, loaded.values())), dict[int, Any]()
    pending, generators = [(own, sent, False)], []
    for mine, theirs, is_same in pending:
        about, is_free = kind_of(type(theirs)), id(theirs) not in owns and id(mine) not in taken
        if about.is_code or about.is_constant or type(mine) is not type(theirs):
            continue
        if id(theirs) not in fresh or not is_free or mine is theirs:
            continue
        is_open = not (about.leaf or about.has_own_pickle) and all(a.put for a in about.aspects)
        if is_same or (
            (theirs is sent or type(theirs) not in (dict, list))
            and (is_same := leaves.are_same(mine, theirs))
        ):
            pass
        elif leaves.is_unseeded_generator(theirs):
            generators.append(mine)
        elif not (is_open and theirs is sent):
            continue
        owns[id(theirs)] = taken[id(mine)] = mine
        for aspect in about.aspects:
            here, there = aspect.view(mine), aspect.view(theirs)
            if aspect.is_keyed:
                pending += [(here[key], there[key], is_same) for key in there if key in here]
            elif aspect is not structure.SET:
                pending += [(a, b, is_same) for a, b in zip(here, there, strict=False)]
    for index, copy in loaded.items() if owns else ():
        loaded[index] = target = owns.get(id(copy), copy)
        about = kind_of(type(copy))
        for aspect in about.aspects if not about.is_code else ():
            _fill(aspect, target, aspect.view(copy), owns, is_whole=not about.has_own_pickle)
    return generators


def _fill(aspect: Aspect, target: Any, view: Any, owns: dict[int, Any], is_whole: bool) -> None:
    if aspect.put is None:
        return
    if not aspect.is_keyed:
        aspect.put(target, [owns.get(id(item), item) for item in view])
        return
    items = [(owns.get(id(key), key), owns.get(id(item), item)) for key, item in view.items()]
    for key in list(aspect.view(target)) if is_whole else ():
        aspect.put(target, key, ABSENT)
    for key, item in items:
        aspect.put(target, key, item)


class Overlay(NamedTuple):
    """The items or attributes that can be sent, of an object that a module's import makes too."""

    aspect: str
    kind: str
    values: dict[Any, Any]

    def lay_over(self, own: Any) -> None:
        if type(own).__qualname__ == self.kind:
            aspect: Any = BY_NAME[self.aspect]
            for key, value in self.values.items():
                if type(value) is Overlay:
                    value.lay_over(aspect.view(own).get(key))
                else:
                    aspect.put(own, key, value)


def refill_cache(cached: Any, entries: list[tuple[Any, Any, Any]]) -> None:
    """Give it its owner's results. An overlay waits until this process has made its own."""
    if clear := internals.cache_clearer(cached):
        clear()
    if type(cached) is FunctionType:  # a generic function
        return
    function, waiting = internals.Cache.of(cached).function, dict[Any, Any]()
    function = getattr(function, "_zrt_stands_for", function)

    def stand_in(*arguments: Any, **keywords: Any) -> Any:
        given = waiting.pop((arguments, tuple(keywords.items())), ABSENT)
        if given is not ABSENT and type(given) is not Overlay:
            return given
        result = function(*arguments, **keywords)
        if given is not ABSENT:
            given.lay_over(result)
        return result

    vars(stand_in)["_zrt_stands_for"] = function
    internals.call_on_miss(cached, stand_in)
    for arguments, keywords, result in entries:
        waiting[arguments, keywords] = result
        if type(result) is not Overlay:
            cached(*arguments, **dict(keywords))
    if not waiting:
        internals.call_on_miss(cached, function)
