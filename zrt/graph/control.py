"""cond and while_loop: tracing Python functions into the bodies of If and While nodes."""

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
from zrt.graph.array_methods import is_weak
from zrt.graph.graph import (
    BuildScope,
    Operation,
    Symbolic,
    Tensor,
    current,
    default_graph,
    setting,
    user_call,
)
from zrt.graph.origins import cited
from zrt.graph.static import Dims


class _Spec(NamedTuple):
    """The dtype and static shape of a branch's result or a loop variable."""

    dtype: DType
    dims: Dims
    weak: bool

    @classmethod
    def of(cls, value: Any) -> _Spec:
        if isinstance(value, Symbolic):
            return cls(value.dtype, value._dims, value._weak)
        array = nodes.as_array(value)
        return cls(array.dtype, array.shape, is_weak(value))

    def joined(self, other: _Spec, what: str) -> _Spec:
        """The spec that covers both. A Python number takes the other's dtype."""
        dtype = self.dtype
        if dtype != other.dtype:
            if not (self.weak or other.weak) or dtype.hasobject or other.dtype.hasobject:
                names = " and ".join(dtypes.name_of(spec.dtype) for spec in (self, other))
                raise InvalidArgumentError(f"{what} differ in dtype: {names}. Use astype.")
            dtype = np.result_type(
                *(k.dtype.type(0).item() if k.weak else k.dtype for k in (self, other))
            )
        return _Spec(dtype, static.either(self.dims, other.dims), self.weak and other.weak)


def _inside(scope: BuildScope) -> contextlib.AbstractContextManager[None]:
    return setting(graph=scope.graph, scope=scope, controls=())


def _outer_scope(*values: Any) -> BuildScope:
    with setting(graph=nodes.graph_of(*values) or default_graph()):
        return nodes.current_scope()


def _predicate(value: Any) -> Tensor:
    tensor = nodes.as_tensor(value, dtypes.BOOL)
    if tensor._dims == ():
        return tensor
    if tensor._dims is not None and any(size not in (1, None) for size in tensor._dims):
        raise InvalidArgumentError(
            f"The condition has shape {tensor._dims}, but must be one value. "
            "Use .any(), .all() or np.where."
        )
    # If and While treat any non-empty array as true, so it must become a scalar.
    return tensor.reshape(())  # type: ignore[no-any-return]


def _results(scope: BuildScope, values: Sequence[Any], specs: Sequence[_Spec]) -> list[Tensor]:
    with _inside(scope):
        return [
            scope.capture(nodes.as_tensor(v, k.dtype)) for v, k in zip(values, specs, strict=True)
        ]


def _shared_captures(scopes: Sequence[BuildScope]) -> list[Tensor]:
    return list({tensor: None for scope in scopes for tensor in scope.captures})


def _add(
    op: str,
    inputs: Sequence[Tensor],
    attrs: dict[str, Any],
    name: str,
    scopes: Sequence[BuildScope],
    specs: Sequence[_Spec],
) -> Operation:
    check_name(name)
    attrs["output_shapes"] = tuple(Shape.of(spec.dims) for spec in specs)
    controls = [*current.controls, *(control for scope in scopes for control in scope.waits_for)]
    has_effect = any(scope.effects for scope in scopes)
    operation = nodes.current_scope().add(op, inputs, attrs, name, controls, has_effect)
    for tensor, spec in zip(operation.outputs, specs, strict=True):
        tensor._dims, tensor._weak = spec.dims, spec.weak
    return operation


def _have_value(*leaves: Any) -> bool:
    """Whether the branches give a value here. If one gives an op or None, a tensor is only run."""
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
    outer, what = _outer_scope(pred), "The branches' results"
    scopes, returned = [BuildScope(outer.graph, outer), BuildScope(outer.graph, outer)], []
    for scope, function in zip(scopes, (true_fn, false_fn), strict=True):
        if not callable(function):
            raise InvalidArgumentError(cited("The branches must be functions: write `lambda: x`."))
        with _inside(scope):
            returned.append(function())

    def build() -> Any:
        first, rebuild = nesting.flatten(returned[0])
        leaves = [first, nesting.leaves_like(returned[0], returned[1], what)]
        pairs = list(zip(*leaves, strict=True))
        has_value = [_have_value(*pair) for pair in pairs]
        values = [pair for pair, kept in zip(pairs, has_value, strict=True) if kept]
        specs = [_Spec.of(yes).joined(_Spec.of(no), what) for yes, no in values]
        results = []
        for side, scope in enumerate(scopes):
            results.append(_results(scope, [pair[side] for pair in values], specs))
            for leaf, kept in zip(leaves[side], has_value, strict=True):
                if not kept and isinstance(leaf, Operation | Tensor):
                    scope.depend_on(leaf if isinstance(leaf, Operation) else leaf.op)
        captures = _shared_captures(scopes)
        attrs: dict[str, Any] = {"Tout": tuple(spec.dtype for spec in specs)}
        for branch, scope, tensors in zip(("then", "else"), scopes, results, strict=True):
            body = scope.finish([scope.capture(tensor) for tensor in captures], tensors)
            attrs[f"{branch}_branch"] = outer.graph._define(f"cond_{branch}", body)
        operation = _add("If", [_predicate(pred), *captures], attrs, name or "cond", scopes, specs)
        outputs = iter(operation.outputs)
        return rebuild([next(outputs) if kept else operation for kept in has_value])

    return user_call("zrt.cond", outer.graph, build)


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

    what = "The loop variables and the body's results"
    first, rebuild = nesting.flatten(loop_vars)
    outer = _outer_scope(first)

    def step(work: Callable[[], Any]) -> Any:
        return user_call("zrt.while_loop", outer.graph, work)

    def trace(function: Callable[..., Any]) -> tuple[BuildScope, list[Tensor], Any]:
        scope = BuildScope(outer.graph, outer)
        args = [scope.argument(*spec) for spec in specs]
        with _inside(scope):
            return scope, args, function(*rebuild(args))

    def joined_specs() -> list[_Spec]:
        return [k.joined(_Spec.of(v), what) for k, v in zip(specs, following, strict=True)]

    specs, before = step(lambda: [_Spec.of(value) for value in first]), None
    while specs != before:
        body_scope, body_args, returned = trace(body)
        following = nesting.leaves_like(loop_vars, _as_state(returned, loop_vars), what)
        before, specs = specs, step(joined_specs)
    test_scope, test_args, predicate = trace(cond)

    def build() -> list[Tensor]:
        with _inside(test_scope):
            test = test_scope.capture(_predicate(predicate))
        results = _results(body_scope, following, specs)
        scopes = [test_scope, body_scope]
        captures = _shared_captures(scopes)
        in_test, in_body = ([scope.capture(tensor) for tensor in captures] for scope in scopes)
        define = outer.graph._define
        attrs = {
            "cond": define("while_cond", test_scope.finish(test_args + in_test, [test])),
            "body": define("while_body", body_scope.finish(body_args + in_body, results + in_body)),
        }
        inputs = [nodes.as_tensor(v, k.dtype) for v, k in zip(first, specs, strict=True)]
        all_specs = [*specs, *map(_Spec.of, captures)]
        return _add("While", inputs + captures, attrs, name or "while", scopes, all_specs).outputs

    last = rebuild(step(build))
    return last[0] if len(last) == 1 else last


def _as_state(returned: Any, loop_vars: Sequence[Any]) -> Any:
    """A body may return its one variable by itself."""
    is_wrapped = isinstance(returned, list | tuple) and len(returned) == 1
    return [returned] if len(loop_vars) == 1 and not is_wrapped else returned
