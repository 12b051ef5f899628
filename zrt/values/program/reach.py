"""The objects that some values lead to, with what each holds now.

A program may have millions, so they are read a level and a type at a time, by loops in C.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Container, Iterable
from types import BuiltinFunctionType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from zrt.framework.dtypes import Array
from zrt.values import reducers
from zrt.values.program import functions, leaves, structure
from zrt.values.program.internals import same_items
from zrt.values.program.structure import Aspect, Kind, Leaf, kind_of

Contents: TypeAlias = tuple[list[Any], list[Any]]  # the keys, if it has any, and the values

_LONG = 1000  # such a list is compared where it lies
_INSIDE = Aspect("inside", leaves.inside, can_change=False)  # the leaf's own mark tells of changes
_chain = itertools.chain.from_iterable


class Group:
    """What some objects held in one aspect, end to end."""

    def __init__(self, aspect: Aspect) -> None:
        self.aspect = aspect
        self.objects: list[Any] = []
        self.sizes: list[int] = []
        self.keys: list[Any] = []
        self.values: list[Any] = []

    def add(self, objects: list[Any], sizes: list[int], keys: list[Any], values: list[Any]) -> None:
        self.objects += objects
        self.sizes += sizes
        self.keys += keys
        self.values += values

    def holds(self) -> bool:
        """Whether they still hold the very same."""
        if self.aspect is structure.LIST and len(self.objects) == 1:
            return same_items(self.objects[0], self.values)
        if self.aspect is structure.FUNCTION and len(self.objects) == 1:  # as at most submits
            view = self.aspect.view(self.objects[0])
            return same_items([*view, *view.values()], self.keys + self.values)
        if self.aspect is structure.TYPE:
            return same_items(list(map(type, self.objects)), self.values)
        sizes, keys, values = _read(self.aspect, self.objects)
        return (
            sizes == self.sizes
            and same_items(values, self.values)
            and (not keys or same_items(keys, self.keys))
        )

    def contents(self, key: int) -> Contents | None:
        places, ends = self._index
        if (place := places.get(key)) is None:
            return None
        if len(places) == 1:
            return self.keys, self.values
        span = slice(ends[place], ends[place + 1])
        return self.keys[span], self.values[span]

    def differing_from(self, old: Group, stale: list[int]) -> Iterable[int]:
        """The ids of its objects that hold other things than they did, or any that is `stale`."""
        known, sizes, keys = old._index[0], np.array(self.sizes), _ids(self.objects)
        places = np.fromiter(map(known.get, keys.tolist(), itertools.repeat(-1)), int, len(keys))
        ends = np.array(old._index[1])
        differs = (places < 0) | (ends[places + 1] - ends[places] != sizes)
        holders = np.repeat(np.arange(len(keys)), sizes)
        here = np.flatnonzero(~differs[holders])
        there = here + (ends[places] - (sizes.cumsum() - sizes))[holders[here]]
        for now, before in (self.keys, old.keys), (self.values, old.values):
            if now:
                items, earlier = _ids(now)[here], _ids(map(before.__getitem__, there.tolist()))
                differs[holders[here[(items != earlier) | np.isin(items, stale)]]] = True
        return map(int, keys[differs])

    @functools.cached_property
    def _index(self) -> tuple[dict[int, int], list[int]]:
        places = dict(zip(map(id, self.objects), itertools.count()))
        return places, [0, *itertools.accumulate(self.sizes)]


def _ids(objects: Iterable[Any]) -> Array:
    return np.fromiter(map(id, objects), np.int64)


def _read(aspect: Aspect, objects: list[Any]) -> tuple[list[int], list[Any], list[Any]]:
    if aspect is structure.TYPE:  # every instance has it, so it is read without a dict for each
        return [1] * len(objects), ["__class__"] * len(objects), list(map(type, objects))
    while True:  # until no other thread has resized one in between
        views = list(map(aspect.view, objects))
        sizes, keys = list(map(len, views)), list(_chain(views)) if aspect.is_keyed else []
        values = list(_chain(map(dict.values, views) if aspect.is_keyed else views))
        if sizes == list(map(len, views)) and sum(sizes) == len(values) == len(keys or values):
            return sizes, keys, values


class Reach:
    """It does not follow a function to its globals, nor enter a library's code or any module.

    Of code that goes `by_name` it takes only the further code. It leaves out what `is_outside`, and
    does not look into what is `opaque`. It follows a weak reference only to what is `kept` alive.
    """

    def __init__(
        self,
        roots: Iterable[Any],
        by_name: Callable[[Any], bool] = lambda _: False,
        is_outside: Callable[[Any], bool] | None = None,
        opaque: Container[int] = (),
        kept: Container[int] = (),
    ) -> None:
        self.objects: dict[int, Any] = {}  # holders come before what they hold
        self.groups: dict[Aspect, Group] = {}
        self.long_lists: dict[int, Group] = {}
        self.leaves: list[Any] = []
        self.code: list[Any] = []
        self.named: set[int] = set()  # of that code, what comes with its module
        self.private: collections.deque[Any] = collections.deque()  # libraries' objects
        self.modules: list[ModuleType] = []  # those that are held as data
        self._by_name, self._is_outside, self._opaque = by_name, is_outside, opaque
        self._kept = kept
        self.extend(roots)

    def extend(self, roots: Iterable[Any]) -> None:
        own = reducers.process_objects()
        level = [root for root in roots if type(root) is not ModuleType]
        while level:
            kinds = {kind: kind_of(kind) for kind in set(map(type, level))}
            following = [kind for kind, about in kinds.items() if about.is_users]
            if ModuleType in kinds:
                self.modules += [item for item in level if type(item) is ModuleType]
            wanted = {kind for kind, about in kinds.items() if not about.is_constant}
            found = itertools.compress(level, map(wanted.__contains__, map(type, level)))
            by_type = collections.defaultdict(list)
            for key, item in {id(item): item for item in (found if wanted else ())}.items():
                if key not in self.objects and key not in own:
                    by_type[type(item)].append(item)
            for kind, items in by_type.items():
                if self._is_outside is not None:
                    items = list(itertools.filterfalse(self._is_outside, items))
                following += self._add(kind, kinds[kind], items)
            level = following

    def contents(self, aspect: Aspect, key: int) -> Contents | None:
        group = (aspect is structure.LIST and self.long_lists.get(key)) or self.groups.get(aspect)
        return group.contents(key) if group else None

    def aspects_of(self, value: Any) -> tuple[Aspect, ...]:
        about = kind_of(type(value))
        return (_INSIDE,) if about.leaf is Leaf.HIDDEN else about.aspects

    def guards(self) -> list[Group]:
        changing = [group for group in self.groups.values() if group.aspect.can_change]
        return [*changing, *self.long_lists.values()]

    def _add(self, kind: type, about: Kind, items: list[Any]) -> list[Any]:
        """Gives what they hold."""
        held: list[Any] = []
        if about.is_code:
            items = [item for item in items if not functions.is_librarys(item)]
            self.code += items
        elif kind is BuiltinFunctionType:
            items = [item for item in items if not is_constant(item)]
        elif kind is tuple:
            are_atoms = structure.ATOMS.issuperset
            if are_atoms(map(type, _chain(items))):
                return held
            items = [item for item in items if not are_atoms(map(type, item))]
        self.objects.update(zip(map(id, items), items, strict=True))
        if self._opaque:
            items = [item for item in items if id(item) not in self._opaque]
        if about.is_code:
            for item in items:
                is_named = id(item) in self.named or self._by_name(item)
                held += (beside := functions.code_beside(item, is_named))
                if is_named:
                    self.named.add(id(item))
                    self.named.update(id(each) for each in beside if not isinstance(each, type))
            items = [item for item in items if id(item) not in self.named]
        elif about.is_private:
            self.private += items
            self.leaves += filter(leaves.hides_state, items if about.has_own_pickle else ())
        elif about.leaf is Leaf.HIDDEN:  # a compiler's or a cache's state is of no consequence
            wrappers = {id(item): item for item in items if functions.wrapped_by(item)}
            held += _chain(map(functions.wrapped_by, wrappers.values()))
            items = [item for item in items if id(item) not in wrappers]
        elif about.leaf is Leaf.WEAK:
            held += [item for item in map(structure.target_of, items) if id(item) in self._kept]
        if about.leaf in (Leaf.BYTES, Leaf.HIDDEN, Leaf.WEAK, Leaf.REFERENCE):
            self.leaves += items
        if kind is list and max(map(len, items), default=0) >= _LONG:
            for item in filter(lambda item: len(item) >= _LONG, items):
                group = self.long_lists[id(item)] = Group(structure.LIST)
                group.objects, group.values = [item], item.copy()
                if not structure.ATOMS.issuperset(map(type, group.values)):
                    held += group.values
            items = [item for item in items if id(item) not in self.long_lists]
        for aspect in self.aspects_of(items[0]) if items else ():
            sizes, keys, values = _read(aspect, items)
            self.groups.setdefault(aspect, Group(aspect)).add(items, sizes, keys, values)
            if aspect is structure.CELL:  # the function's code tells how a module there is used
                values = [value for value in values if type(value) is not ModuleType]
            if aspect is not structure.TYPE:  # `extend` follows the user's classes
                held += keys
                held += values
        return held


def is_constant(value: Any) -> bool:
    """Whether it does not matter which copy of this object a process has."""
    about = kind_of(type(value))
    if type(value) is BuiltinFunctionType:
        return value.__self__ is None or issubclass(type(value.__self__), ModuleType | type)
    return about.is_constant or (about.is_code and functions.is_librarys(value))


def group_of(aspect: Aspect, objects: list[Any]) -> Group:
    (group := Group(aspect)).add(objects, *_read(aspect, objects))
    return group


def merged(groups: Iterable[Group]) -> list[Group]:
    """Fewer groups that tell the same."""
    kept, joined = [], {}
    for group in groups:
        if len(group.values) >= _LONG:
            kept.append(group)
            continue
        if group.aspect not in joined:
            joined[group.aspect] = Group(group.aspect)
        joined[group.aspect].add(group.objects, group.sizes, group.keys, group.values)
    return [*joined.values(), *kept]
