"""Finding a SavedModel's variables in a `tf.train.Checkpoint`.

Both name a variable by its path from a root object, but the roots differ: a checkpoint may hold
the model as `model=`, beside an optimizer. So the two graphs of objects are walked side by side.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable

from google.protobuf.message import DecodeError

from zrt.formats import files
from zrt.formats.checkpoints.reader import Checkpoint
from zrt.framework import errors
from zrt.proto.bundle_pb2 import TrackableObjectGraph

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"

_ATTRIBUTES = "/.ATTRIBUTES/"
_DEFAULT_NAME = "Variable"
# Keras exports its metrics and the state of its dropout layers, but leaves them out of checkpoints.
_OPTIONAL_NAME = "seed_generator_state"
_OPTIONAL_PATHS = ("keras_api/metrics/", "save_counter/")

_Object = TrackableObjectGraph.TrackableObject


def match_keys(keys: Collection[str], own_graph: bytes, checkpoint: Checkpoint) -> dict[str, str]:
    """The checkpoint's key for each of the model's. One that it need not have may be left out."""
    stored = set(checkpoint.names())
    if stored.issuperset(keys) or not own_graph or OBJECT_GRAPH_KEY not in stored:
        return {key: key for key in keys}
    ours = _parse(own_graph, "the model")
    theirs = _parse(checkpoint.read(OBJECT_GRAPH_KEY).item(), f"checkpoint '{checkpoint.prefix}'")
    optional = {path for name, path in _names(ours) if name.endswith(_OPTIONAL_NAME)}
    needed = {k for k in keys if _path(k) not in optional and not k.startswith(_OPTIONAL_PATHS)}

    def translate(paths: dict[str, str]) -> dict[str, str]:
        moved = ((k, paths[_path(k)] + k[len(_path(k)) :]) for k in keys if _path(k) in paths)
        return {key: other for key, other in moved if other in stored}

    walks = (_walk(ours, theirs, root) for root in range(len(theirs)))
    matches = [translate(paths) for paths in walks if paths]
    whole = {frozenset(match.items()) for match in matches if needed <= match.keys()}
    if len(whole) > 1:
        example = min(needed, default=min(keys))
        choices = sorted({_path(dict(match).get(example, "")) for match in whole})
        raise errors.InvalidArgumentError(
            f"Checkpoint '{checkpoint.prefix}' holds the model more than once: its "
            f"'{_path(example)}' could be {files.listing(choices)}. Save the one that you want in "
            "a checkpoint of its own."
        )
    if whole:
        return dict(whole.pop())
    # Keras exports a flat list of variables, whose paths say nothing. Their names do.
    matches.append(translate(_by_name(ours, theirs)))
    missing = needed - max(matches, key=lambda match: len(needed & match.keys())).keys()
    if not missing:
        return matches[-1]
    raise errors.NotFoundError(
        f"Checkpoint '{checkpoint.prefix}' has no value for the model's "
        f"{files.listing(sorted(set(map(_path, missing))))}. "
        f"It has {files.listing(sorted(set(map(_path, stored - {OBJECT_GRAPH_KEY}))))}."
    )


def _parse(data: bytes, owner: str) -> list[_Object]:
    try:
        objects = list(TrackableObjectGraph.FromString(data).nodes)
    except (DecodeError, TypeError):
        objects = []
    ids = [child.node_id for each in objects for child in each.children]
    ids += [slot.slot_variable_node_id for each in objects for slot in each.slot_variables]
    if not objects or not all(0 <= number < len(objects) for number in ids):
        raise errors.DataLossError(f"The list of objects in {owner} is damaged.")
    return objects


def _path(key: str) -> str:
    return key.partition(_ATTRIBUTES)[0]


def _walk(ours: list[_Object], theirs: list[_Object], root: int) -> dict[str, str]:
    """Their path for each of ours that is found, if our root is their object `root`."""
    twins = {0: root}
    order = [0]
    for number in order:
        children = {child.local_name: child.node_id for child in theirs[twins[number]].children}
        for child in ours[number].children:
            if child.node_id not in twins and child.local_name in children:
                twins[child.node_id] = children[child.local_name]
                order.append(child.node_id)
    for number in order:
        slots = {
            (slot.original_variable_node_id, slot.slot_name): slot.slot_variable_node_id
            for slot in theirs[twins[number]].slot_variables
        }
        for slot in ours[number].slot_variables:
            twin = slots.get((twins.get(slot.original_variable_node_id, -1), slot.slot_name))
            if twin is not None:
                twins[slot.slot_variable_node_id] = twin
    return {
        _path(ours[mine].attributes[0].checkpoint_key): _path(other.attributes[0].checkpoint_key)
        for mine, number in twins.items()
        if ours[mine].attributes and (other := theirs[number]).attributes
    }


def _names(objects: Iterable[_Object]) -> list[tuple[str, str]]:
    attributes = (attribute for each in objects for attribute in each.attributes)
    return [(attribute.full_name, _path(attribute.checkpoint_key)) for attribute in attributes]


def _by_name(ours: list[_Object], theirs: list[_Object]) -> dict[str, str]:
    def unique(objects: list[_Object]) -> dict[str, str]:
        named = [pair for pair in _names(objects) if pair[0] not in ("", _DEFAULT_NAME)]
        counts = collections.Counter(name for name, _ in named)
        return {name: path for name, path in named if counts[name] == 1}

    found = unique(theirs)
    return {path: found[name] for name, path in unique(ours).items() if name in found}
