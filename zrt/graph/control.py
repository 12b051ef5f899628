"""cond and while_loop, as If and While nodes whose functions are traced from Python's."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zrt.analysis.graphdef.validate import check_name
from zrt.framework import dtypes
from zrt.framework.dtypes import DType
from zrt.framework.errors import InvalidArgumentError
from zrt.framework.shapes import Shape
from zrt.graph import nesting, nodes, static
from zrt.graph.graph import default_graph
from zrt.graph.scope import BuildScope
from zrt.graph.state import cited, current, on_behalf, setting
from zrt.graph.static import Dims
from zrt.graph.tensor import Operation, Symbolic, Tensor, is_weak


class _Kind(NamedTuple):
    """What is known of a value that leaves a branch or goes round a loop."""

    dtype: DType
    dims: Dims
    weak: bool

    @classmethod
    def of(cls, value: Any) -> _Kind:
        if isinstance(value, Symbolic):
            return cls(value.dtype, value._dims, value._weak)
        array = nodes.as_array(value)
        return cls(array.dtype, array.shape, is_weak(value))

    def joined(self, other: _Kind, whose: str) -> _Kind:
        """What holds for both. A Python number yields to the other's dtype."""
        dtype = self.dtype
        if dtype != other.dtype:
            if not (self.weak or other.weak) or dtype.hasobject or other.dtype.hasobject:
                names = " and ".join(dtypes.name_of(kind.dtype) for kind in (self, other))
                raise InvalidArgumentError(f"{whose} differ in dtype: {names}. Use astype.")
            dtype = np.result_type(
                *(k.dtype.type(0).item() if k.weak else k.dtype for k in (self, other))
            )
        return _Kind(dtype, static.either(self.dims, other.dims), self.weak and other.weak)


def _inside(frame: BuildScope) -> contextlib.AbstractContextManager[None]:
    return setting(graph=frame.graph, frame=frame, controls=())


def _outer_frame(*values: Any) -> BuildScope:
    with setting(graph=nodes.graph_of(*values) or default_graph()):
        return nodes.current_frame()


def _predicate(value: Any) -> Tensor:
    tensor = nodes.as_tensor(value, dtypes.BOOL)
    if tensor._dims == ():
        return tensor
    if tensor._dims is not None and any(size not in (1, None) for size in tensor._dims):
        raise InvalidArgumentError(
            f"The condition has shape {tensor._dims}, but must be one value. "
            "Use .any(), .all() or np.where."
        )
    # If and While would take any array that is not empty for true.
    return tensor.reshape(())  # type: ignore[no-any-return]


def _results(frame: BuildScope, values: Sequence[Any], kinds: Sequence[_Kind]) -> list[Tensor]:
    with _inside(frame):
        return [
            frame.reach(nodes.as_tensor(v, k.dtype)) for v, k in zip(values, kinds, strict=True)
        ]


def _shared_captures(frames: Sequence[BuildScope]) -> list[Tensor]:
    return list({tensor: None for frame in frames for tensor in frame.captures})


def _add(
    op: str,
    inputs: Sequence[Tensor],
    attrs: dict[str, Any],
    name: str,
    frames: Sequence[BuildScope],
    kinds: Sequence[_Kind],
) -> Operation:
    check_name(name)
    attrs["output_shapes"] = tuple(Shape.of(kind.dims) for kind in kinds)
    controls = [*current.controls, *(control for frame in frames for control in frame.waits_for)]
    has_effect = any(frame.effects for frame in frames)
    operation = nodes.current_frame().add(op, inputs, attrs, name, controls, has_effect)
    for tensor, kind in zip(operation.outputs, kinds, strict=True):
        tensor._dims, tensor._weak = kind.dims, kind.weak
    return operation


def _have_value(*leaves: Any) -> bool:
    """Beside an operation or None, a tensor only counts as something to run."""
    if not any(leaf is None or isinstance(leaf, Operation) for leaf in leaves):
        return True
    if not all(leaf is None or isinstance(leaf, Operation | Tensor) for leaf in leaves):
        raise InvalidArgumentError("A value is returned by only one of the branches.")
    return False


def cond(
    pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any], *, name: str | None = None
) -> Any:
    """What `true_fn` returns if `pred` holds, and otherwise what `false_fn` does.

    Where the functions return operations or None, the result has the operation that runs the cond.
    """
    outer, whose = _outer_frame(pred), "The branches' results"
    frames, returned = [BuildScope(outer.graph, outer), BuildScope(outer.graph, outer)], []
    for frame, function in zip(frames, (true_fn, false_fn), strict=True):
        if not callable(function):
            raise InvalidArgumentError(cited("The branches must be functions: write `lambda: x`."))
        with _inside(frame):
            returned.append(function())

    def build() -> Any:
        leaves = [nesting.flatten(returned[0], value, whose) for value in returned]
        pairs = list(zip(*leaves, strict=True))
        has_value = [_have_value(*pair) for pair in pairs]
        values = [pair for pair, kept in zip(pairs, has_value, strict=True) if kept]
        kinds = [_Kind.of(yes).joined(_Kind.of(no), whose) for yes, no in values]
        results = []
        for side, frame in enumerate(frames):
            results.append(_results(frame, [pair[side] for pair in values], kinds))
            for leaf, kept in zip(leaves[side], has_value, strict=True):
                if not kept and isinstance(leaf, Operation | Tensor):
                    frame.depend_on(leaf if isinstance(leaf, Operation) else leaf.op)
        captures = _shared_captures(frames)
        attrs: dict[str, Any] = {"Tout": tuple(kind.dtype for kind in kinds)}
        for branch, frame, tensors in zip(("then", "else"), frames, results, strict=True):
            body = frame.finish([frame.reach(tensor) for tensor in captures], tensors)
            attrs[f"{branch}_branch"] = outer.graph._define(f"cond_{branch}", body)
        operation = _add("If", [_predicate(pred), *captures], attrs, name or "cond", frames, kinds)
        outputs = iter(operation.outputs)
        return nesting.rebuild(returned[0], (next(outputs) if k else operation for k in has_value))

    return on_behalf("zrt.cond", outer.graph, build)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    *,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Repeat `loop_vars = body(*loop_vars)` while `cond(*loop_vars)`, and give the last ones.

    One loop variable is given back by itself. `body` is traced again whenever a trace shows that a
    variable changes shape, or that a Python number takes on a dtype.
    """
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise InvalidArgumentError(
            cited("loop_vars must be a list or tuple of at least one value.")
        )
    if maximum_iterations is not None:
        _, last = while_loop(
            lambda count, state: np.logical_and(count < maximum_iterations, cond(*state)),
            lambda count, state: (count + 1, _as_state(body(*state), loop_vars)),
            (0, loop_vars),
            name=name,
        )
        return last[0] if len(last) == 1 else last

    whose = "The loop variables and the body's results"
    first = nesting.flatten(loop_vars, loop_vars, whose)
    outer = _outer_frame(first)

    def step(work: Callable[[], Any]) -> Any:
        return on_behalf("zrt.while_loop", outer.graph, work)

    def trace(function: Callable[..., Any]) -> tuple[BuildScope, list[Tensor], Any]:
        frame = BuildScope(outer.graph, outer)
        args = [frame.argument(*kind) for kind in kinds]
        with _inside(frame):
            return frame, args, function(*nesting.rebuild(loop_vars, iter(args)))

    def settled() -> list[_Kind]:
        return [k.joined(_Kind.of(v), whose) for k, v in zip(kinds, following, strict=True)]

    kinds, before = step(lambda: [_Kind.of(value) for value in first]), None
    while kinds != before:
        body_frame, body_args, returned = trace(body)
        following = nesting.flatten(loop_vars, _as_state(returned, loop_vars), whose)
        before, kinds = kinds, step(settled)
    test_frame, test_args, verdict = trace(cond)

    def build() -> list[Tensor]:
        with _inside(test_frame):
            test = test_frame.reach(_predicate(verdict))
        results = _results(body_frame, following, kinds)
        frames = [test_frame, body_frame]
        captures = _shared_captures(frames)
        in_test, in_body = ([frame.reach(tensor) for tensor in captures] for frame in frames)
        define = outer.graph._define
        attrs = {
            "cond": define("while_cond", test_frame.finish(test_args + in_test, [test])),
            "body": define("while_body", body_frame.finish(body_args + in_body, results + in_body)),
        }
        inputs = [nodes.as_tensor(v, k.dtype) for v, k in zip(first, kinds, strict=True)]
        all_kinds = [*kinds, *map(_Kind.of, captures)]
        return _add("While", inputs + captures, attrs, name or "while", frames, all_kinds).outputs

    last = nesting.rebuild(loop_vars, iter(step(build)))
    return last[0] if len(last) == 1 else last


def _as_state(returned: Any, loop_vars: Sequence[Any]) -> Any:
    """A body may return its one variable by itself."""
    is_wrapped = isinstance(returned, list | tuple) and len(returned) == 1
    return [returned] if len(loop_vars) == 1 and not is_wrapped else returned
