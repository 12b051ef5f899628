"""Running a Dask graph. Each node is a task, with the futures of its dependencies as arguments."""

from __future__ import annotations

import collections
import concurrent.futures
import io
import weakref
from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np
from dask._task_spec import Alias, DataNode, convert_legacy_graph, cull
from dask.core import flatten
from dask.local import nested_get
from dask.order import order
from dask.utils import key_split

from zrt.calls.api.future import TaskFuture
from zrt.calls.api.submitter import Submitter
from zrt.pool import remote

# These tasks make a folder that a shuffle goes through. Rows written on another host would be lost.
_DISK_SHUFFLES = ("partd", "zpartd")
_STORE = "store-map"  # in the keys of `dask.array.store`


def compute(anywhere: Submitter, one_host: Submitter, graph: Any, keys: Any) -> Any:
    wanted = set(flatten(keys)) if isinstance(keys, list) else {keys}
    nodes = convert_legacy_graph(graph if isinstance(graph, Mapping) else graph.__dask_graph__())
    nodes = cull(nodes, wanted)
    uses_disk = any(key_split(key) in _DISK_SHUFFLES for key in nodes)
    submitter = one_host if uses_disk else anywhere
    submitter.owner.open()
    packer = submitter.owner.packer
    uses = collections.Counter(key for node in nodes.values() for key in node.dependencies)
    futures: dict[Any, TaskFuture[Any]] = {}
    everything: list[weakref.ref[TaskFuture[Any]]] = []  # a future that is held keeps its value
    try:
        for key in _dependencies_first(nodes):
            node = nodes[key]
            inputs = {name: futures[name] for name in node.dependencies}
            if isinstance(node, Alias):
                futures[key] = inputs[node.target]
            else:
                if _STORE in str(key) and _holds_array(node, nodes):
                    node = DataNode(key, _run_here(node, nodes, inputs))
                function: Any = packer.function(remote.run_dask_node, key_split(key))
                futures[key] = submitter.submit(function, node, inputs)
                everything.append(weakref.ref(futures[key]))
            uses.subtract(inputs.keys())
            for name in [name for name in inputs if not uses[name] and name not in wanted]:
                del futures[name]
            del inputs
        for future in concurrent.futures.as_completed(futures.values()):
            future.result()
        return nested_get(keys, {key: future.result() for key, future in futures.items()})
    except BaseException:
        for reference in reversed(everything):
            if (unfinished := reference()) is not None:
                unfinished.abort()
        raise


class _ArrayFinder(cloudpickle.Pickler):  # type: ignore[misc]
    found = False

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return super().reducer_override(value)
        self.found |= not isinstance(value, np.memmap)
        return int, ()


def _holds_array(node: Any, nodes: Mapping[Any, Any]) -> bool:
    """Whether it may write to an array of this process, which a task would get a copy of."""
    finder = _ArrayFinder(io.BytesIO())
    finder.dump([node, *_literals(node, nodes).values()])
    return finder.found


def _literals(node: Any, nodes: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: nodes[key].value for key in node.dependencies if isinstance(nodes[key], DataNode)}


def _run_here(node: Any, nodes: Mapping[Any, Any], inputs: Mapping[Any, TaskFuture[Any]]) -> Any:
    own = _literals(node, nodes)
    return node(
        {key: own[key] if key in own else future.result() for key, future in inputs.items()}
    )


def _dependencies_first(nodes: Mapping[Any, Any]) -> list[Any]:
    """In Dask's own order, which keeps few values alive."""
    done: dict[Any, None] = {}
    priorities = order(nodes)
    pending = sorted(nodes, key=priorities.__getitem__, reverse=True)
    while pending:
        if missing := [key for key in nodes[pending[-1]].dependencies if key not in done]:
            pending += missing
        else:
            done[pending.pop()] = None
    return list(done)
