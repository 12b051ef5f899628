"""The ops that loading a model adds to its graph, to limit which files it touches."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from zrt.formats import confinement
from zrt.framework.attrs import bytes_of
from zrt.framework.dtypes import STRING, Array
from zrt.framework.errors import PermissionDeniedError
from zrt.kernels.context import Context, ResourceKey
from zrt.kernels.registry import kernel

_PATH_MAX = 4096
_FED_PATHS = ResourceKey("", "", confinement.ALLOW_OP)


def _fed_by_step(context: Context) -> weakref.WeakKeyDictionary[Context, set[bytes]]:
    """The session holds these, since a dataset's functions run in contexts of their own."""
    return context.scope.session.get_or_create(_FED_PATHS, weakref.WeakKeyDictionary)


@kernel(confinement.ALLOW_OP, inputs=["fed: string"], outputs=["output: string"], stateful=True)
def allow_fed_paths(fed: Array, *, defaults: Sequence[str] = (), context: Context) -> Array:
    paths = {text for text in fed.flat if len(text) < _PATH_MAX} - set(map(bytes_of, defaults))
    _fed_by_step(context).setdefault(context, set()).update(paths)
    return fed


@kernel(
    confinement.CONFINE_OP, inputs=["path: string"], outputs=["confined: string"], stateful=True
)
def confine_paths(paths: Array, *, folder: str, store: str, kind: str, context: Context) -> Array:
    from zrt.formats.files import as_path

    bounds = confinement.Bounds(Path(folder), Path(store))
    steps = _fed_by_step(context)
    # `keyrefs` copies in one call, so other steps may start and end meanwhile.
    fed = [steps.get(step, set()) for ref in steps.keyrefs() if (step := ref()) is not None]
    checked = [
        path
        if any(path in allowed for allowed in fed)
        else os.fsencode(bounds.check(as_path(path), kind))
        for path in paths.flat
    ]
    return np.array(checked, STRING).reshape(paths.shape)


@kernel(confinement.REFUSE_OP, stateful=True)
def refuse_file_write(*, op: str) -> None:
    raise PermissionDeniedError(f"A loaded model may not write files, as {op} would.")
