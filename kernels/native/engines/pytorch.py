"""PyTorch: running a listing on one of its devices, operator by operator.

Nothing here depends on which device that is, so its CPU device tests the code that a card runs.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from zrt.framework.dtypes import Array
from zrt.framework.errors import InternalError, OpError, ResourceExhaustedError
from zrt.kernels import parallel
from zrt.kernels.context import Context
from zrt.kernels.native.engines.pytorch_operators import OPERATORS
from zrt.kernels.native.listing import CHECKSUM, Listing, Operation, Subgraph, is_inline
from zrt.kernels.native.terms import SIZES, UnsupportedError, require

# CUDA, its libraries and the C heap each have their own words.
_OUT_OF_MEMORY = re.compile("out of memory|ALLOC(ATION)?_FAILED|can't allocate memory")


@functools.cache
def _configure() -> None:
    """float32 stays float32, and no choice of algorithm depends on a timing."""
    backends = torch.backends
    backends.cuda.matmul.fp32_precision = backends.cudnn.conv.fp32_precision = "ieee"
    backends.cudnn.benchmark, backends.cudnn.deterministic = False, True
    torch.set_num_threads(parallel.threads())


class _Step(NamedTuple):
    operation: Operation
    inner: list[_Step] | None  # a scan's
    freed: list[str]  # the tensors that no later step reads


class Engine:
    """It keeps the listing's constants on `device`. Several threads may run it at once."""

    def __init__(self, listing: Listing, device: str) -> None:
        constants = listing.checked_constants()
        self._device = device
        self._outputs = listing.outputs
        self._steps = _steps(listing.operations, [*listing.outputs, CHECKSUM])
        self._lists = {
            n: x.tolist() for n, x in constants.items() if is_inline(listing.constants[n])
        }
        with self._typed_errors():
            _configure()
            self._constants = _Tensors((name, self._upload(x)) for name, x in constants.items())

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[Array], context: Context) -> bool:
        """Fill `outputs`. False if the run met an infinity or a NaN."""
        run = _Run({**self._constants}, {**self._lists}, context)
        with self._typed_errors(), torch.inference_mode(), contextlib.closing(run):
            for name, array in inputs.items():
                if name == SIZES:
                    run.lists[name] = array
                else:
                    run.tensors[name] = self._upload(array)
            run.execute(self._steps)
            require(run.in_range is True or run.in_range.item(), "an index is out of range")
            if not math.isfinite((run.tensors[CHECKSUM] + run.checksum).item()):
                return False
            for name, array in zip(self._outputs, outputs, strict=True):
                torch.from_numpy(array).copy_(run.tensors[name])
        return True

    def _upload(self, array: Array) -> Any:
        # A contiguous array may have any stride along an axis of size one, which PyTorch refuses.
        plain = np.frombuffer(array, array.dtype).reshape(array.shape)
        return torch.tensor(plain, device=self._device)

    @contextlib.contextmanager
    def _typed_errors(self) -> Iterator[None]:
        """A failing card is reported, and not hidden by running on the host."""
        try:
            yield
        except (MemoryError, OpError, UnsupportedError):
            raise
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # their operands hold the device's memory
            cause = str(error).partition("\n")[0]
            if _OUT_OF_MEMORY.search(cause):
                raise ResourceExhaustedError(f"The GPU is out of memory: {cause}") from None
            raise InternalError(f"PyTorch failed: {cause}") from None


class _Tensors(dict[str, Any]):
    def __del__(self) -> None:
        """PyTorch would otherwise keep their memory from the card's other processes."""
        self.clear()
        torch.cuda.empty_cache()


def _steps(operations: Sequence[Operation], kept: Sequence[str]) -> list[_Step]:
    """The tensors in `kept` are never freed."""
    needed, steps = set(kept), []
    for operation in reversed(operations):
        body = dict(operation.attrs).get("body")
        names = dict.fromkeys([*_reads(operation), *operation.outputs])
        inner = None if body is None else _steps(body.operations, [*body.outputs, *_outer(body)])
        steps.append(_Step(operation, inner, [name for name in names if name not in needed]))
        needed.update(names)
    return steps[::-1]


def _reads(operation: Operation) -> list[str]:
    body = dict(operation.attrs).get("body")
    return [*operation.inputs, *(() if body is None else _outer(body))]


def _outer(body: Subgraph) -> list[str]:
    """What a scan's body reads from outside."""
    own = {*body.inputs, *(name for operation in body.operations for name in operation.outputs)}
    return [name for operation in body.operations for name in _reads(operation) if name not in own]


class _Run:
    """Sizes and axes stay on the host as `lists`, so that no operator waits for the device."""

    def __init__(self, tensors: dict[str, Any], lists: dict[str, Any], context: Context) -> None:
        self.tensors = tensors
        self.lists = lists
        self.in_range: Any = True
        self.checksum: Any = 0  # beside the listing's own
        self._context = context

    def close(self) -> None:
        """A traceback must not keep the device's memory."""
        self.tensors.clear()

    def execute(self, steps: Sequence[_Step]) -> None:
        for operation, inner, freed in steps:
            self._context.check()
            if operation.inputs[0] == SIZES:
                ends = np.cumsum(self.lists[operation.inputs[1]])[:-1]
                vectors = map(np.ndarray.tolist, np.split(self.lists[SIZES], ends))
                self.lists.update(zip(operation.outputs, vectors, strict=True))
                continue
            self.tensors.update(
                zip(operation.outputs, self._results(operation, inner), strict=True)
            )
            for name in freed:
                self.tensors.pop(name, None)

    def _results(self, operation: Operation, inner: list[_Step] | None) -> Sequence[Any]:
        attrs = dict(operation.attrs)
        if inner is not None:
            return self._scan([self.tensors[name] for name in operation.inputs], inner, **attrs)
        function, on_host = OPERATORS[operation.op]
        operands: list[Any] = [
            (self.lists if position in on_host else self.tensors)[name] if name else None
            for position, name in enumerate(operation.inputs)
        ]
        if operation.op == "Gather":  # on a card, a bad index would end every later run too
            clamped = operands[1].clamp(0, operands[0].shape[attrs.get("axis", 0)] - 1)
            self.in_range = (clamped == operands[1]).all() & self.in_range
            operands[1] = clamped
        elif operation.op in ("Conv", "ConvTranspose"):  # their algorithms differ on an infinity
            self.checksum = operands[0].sum() + self.checksum
        made = function(*operands, **attrs)
        return made if isinstance(made, tuple) else (made,)

    def _scan(
        self, operands: list[Any], steps: list[_Step], *, body: Subgraph, num_scan_inputs: int
    ) -> list[Any]:
        count = len(operands) - num_scan_inputs
        states, turns = operands[:count], []
        for items in zip(*operands[count:], strict=True):
            self.tensors.update(zip(body.inputs, (*states, *items), strict=True))
            self.execute(steps)
            results = [self.tensors.pop(name) for name in body.outputs]
            states = results[:count]
            turns.append(results[count:])
        return [*states, *map(torch.stack, zip(*turns, strict=True))]
