"""Ops that give a graph its structure. The planner and generated code carry most of them out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from zrt.framework.dtypes import Array
from zrt.kernels.registry import declare, kernel

declare("_Arg", outputs=["output: T"])
declare("Placeholder", "PlaceholderV2", outputs=["output: dtype"])
declare("_Send", inputs=["tensor: list(T)"], stateful=True)
declare("_Recv", outputs=["tensor: list(T)"], blocking=True)

declare("Switch", inputs=["data: T", "pred: bool"], outputs=["output_false: T", "output_true: T"])
declare(
    "RefSwitch",
    inputs=["data: Ref(T)", "pred: bool"],
    outputs=["output_false: Ref(T)", "output_true: Ref(T)"],
)
declare("_SwitchN", inputs=["data: T", "output_index: int32"], outputs=["outputs: num_outs * T"])
declare("Merge", inputs=["inputs: N * T"], outputs=["output: T", "value_index: int32"])
declare("RefMerge", inputs=["inputs: N * Ref(T)"], outputs=["output: Ref(T)", "value_index: int32"])
declare("Enter", "Exit", "NextIteration", inputs=["data: T"], outputs=["output: T"])
declare(
    "RefEnter", "RefExit", "RefNextIteration", inputs=["data: Ref(T)"], outputs=["output: Ref(T)"]
)
declare("RefIdentity", inputs=["input: Ref(T)"], outputs=["output: Ref(T)"])
declare("LoopCond", inputs=["input: bool"], outputs=["output: bool"])
declare("ControlTrigger")

declare(
    "If", "StatelessIf", inputs=["cond: Tcond", "input: list(Tin)"], outputs=["output: list(Tout)"]
)
declare(
    "Case",
    "StatelessCase",
    inputs=["branch_index: int32", "input: list(Tin)"],
    outputs=["output: list(Tout)"],
)
declare("While", "StatelessWhile", inputs=["input: list(T)"], outputs=["output: list(T)"])
declare(
    "PartitionedCall",
    "StatefulPartitionedCall",
    inputs=["args: list(Tin)"],
    outputs=["output: list(Tout)"],
)
# These two are imported as calls.
declare(
    "For",
    inputs=["start: int32", "limit: int32", "delta: int32", "input: list(T)"],
    outputs=["output: list(T)"],
)
declare(
    "BatchFunction",
    inputs=["in_tensors: list(Tin)", "captured_tensors: list(Tcaptured)"],
    outputs=["out_tensors: list(Tout)"],
)


@kernel("Const", "HostConst", outputs=["output: dtype"])
def const(*, value: Array) -> Array:
    return value


@kernel("NoOp")
def no_op() -> None:
    return None


@kernel(
    "Identity",
    "Snapshot",
    "StopGradient",
    "PreventGradient",
    "DebugGradientIdentity",
    "GuaranteeConst",
    inputs=["input: T"],
    outputs=["output: T"],
)
def identity(value: Any) -> Any:
    return value


@kernel("IdentityN", inputs=["input: list(T)"], outputs=["output: list(T)"])
def identity_n(values: Sequence[Any]) -> Sequence[Any]:
    return values


@kernel("PlaceholderWithDefault", inputs=["input: dtype"], outputs=["output: dtype"])
def placeholder_with_default(default: Array) -> Array:
    return default


@kernel("DeviceIndex", outputs=["index: int32"], stateful=True)
def device_index(*, device_names: Sequence[str]) -> np.int32:
    """Which branch of a Case suits this device: the last, if none is meant for it."""
    return np.int32([*device_names, "CPU"].index("CPU"))
