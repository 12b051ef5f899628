"""Whole LSTM and GRU cells as single ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.math.precision import widen
from zrt.kernels.math.transcendental import sigmoid
from zrt.kernels.nn.operands import check_rank, check_shape, scalar
from zrt.kernels.registry import kernel

_LSTM_INPUTS = [f"{name}: T" for name in ("x", "cs_prev", "h_prev", "w", "wci", "wcf", "wco", "b")]
_LSTM_OUTPUTS = [f"{name}: T" for name in ("i", "cs", "f", "o", "ci", "co", "h")]


class Lstm(NamedTuple):
    gates: str  # their order in the weights: input, candidate, forget, output
    forget_bias: float
    cell_clip: float
    use_peephole: bool

    def run(self, steps: int, operands: Sequence[Array]) -> tuple[Array, ...]:
        """The outputs at every time; they are zero after the first `steps`."""
        x, state, hidden, weights, *peepholes, bias = map(widen, operands)
        check_rank("x", x, 3)
        check_rank("cs_prev", state, 2)
        (times, batch, depth), cells = x.shape, state.shape[1]
        check_shape("cs_prev", state, (batch, cells))
        check_shape("h_prev", hidden, (batch, cells))
        check_shape("w", weights, (depth + cells, 4 * cells))
        check_shape("b", bias, (4 * cells,))
        if not 0 <= steps <= times:
            raise InvalidArgumentError(f"seq_len_max is {steps}, but x has {times} time steps.")
        for peephole in peepholes:
            check_shape("A peephole's weights", peephole, (cells,))
        outputs = [np.zeros((times, batch, cells), operands[0].dtype) for _ in _LSTM_OUTPUTS]
        from_inputs = x[:steps].reshape(steps * batch, depth) @ weights[:depth] + bias
        for time, from_input in enumerate(from_inputs.reshape(steps, batch, 4 * cells)):
            values = self._step(from_input + hidden @ weights[depth:], state, peepholes)
            state, hidden = values[1], values[-1]
            for output, value in zip(outputs, values, strict=True):
                output[time] = value
        return tuple(outputs)

    def _step(self, sums: Array, state: Array, peepholes: list[Array]) -> tuple[Array, ...]:
        by_gate = sums.reshape(len(state), 4, state.shape[1])
        input_gate, candidate, forget_gate, output_gate = (
            by_gate[:, self.gates.index(gate)] for gate in "icfo"
        )
        if self.use_peephole:
            input_gate = input_gate + state * peepholes[0]
            forget_gate = forget_gate + state * peepholes[1]
        input_gate, forget_gate = sigmoid(input_gate), sigmoid(forget_gate + self.forget_bias)
        candidate = np.tanh(candidate)
        state = candidate * input_gate + state * forget_gate
        if self.cell_clip > 0:
            state = state.clip(-self.cell_clip, self.cell_clip)
        output_gate = sigmoid(
            output_gate + state * peepholes[2] if self.use_peephole else output_gate
        )
        squashed = np.tanh(state)
        return (
            input_gate,
            state,
            forget_gate,
            output_gate,
            candidate,
            squashed,
            squashed * output_gate,
        )


@kernel("LSTMBlockCell", inputs=_LSTM_INPUTS, outputs=_LSTM_OUTPUTS, heavy=True)
def lstm_block_cell(
    x: Array,
    *others: Array,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> tuple[Array, ...]:
    check_rank("x", x, 2)
    lstm = Lstm("icfo", forget_bias, cell_clip, use_peephole)
    return tuple(output[0] for output in lstm.run(1, (x[None], *others)))


_BLOCK_INPUTS = ["seq_len_max: int64", *_LSTM_INPUTS]


@kernel("BlockLSTM", inputs=_BLOCK_INPUTS, outputs=_LSTM_OUTPUTS, heavy=True)
def block_lstm(
    steps: Array,
    *operands: Array,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> tuple[Array, ...]:
    lstm = Lstm("icfo", forget_bias, cell_clip, use_peephole)
    return lstm.run(int(scalar("seq_len_max", steps)), operands)


@kernel("BlockLSTMV2", inputs=_BLOCK_INPUTS, outputs=_LSTM_OUTPUTS, heavy=True)
def block_lstm_v2(
    steps: Array, *operands: Array, cell_clip: float = 0.0, use_peephole: bool = False
) -> tuple[Array, ...]:
    lstm = Lstm("ifco", 0.0, cell_clip, use_peephole)
    return lstm.run(int(scalar("seq_len_max", steps)), operands)


@kernel(
    "GRUBlockCell",
    inputs=["x: T", "h_prev: T", "w_ru: T", "w_c: T", "b_ru: T", "b_c: T"],
    outputs=["r: T", "u: T", "c: T", "h: T"],
    heavy=True,
)
def gru_block_cell(
    x: Array, hidden: Array, gate_weights: Array, weights: Array, gate_bias: Array, bias: Array
) -> tuple[Array, ...]:
    check_rank("x", x, 2)
    check_rank("h_prev", hidden, 2)
    (batch, depth), cells = x.shape, hidden.shape[1]
    check_shape("h_prev", hidden, (batch, cells))
    check_shape("w_ru", gate_weights, (depth + cells, 2 * cells))
    check_shape("w_c", weights, (depth + cells, cells))
    check_shape("b_ru", gate_bias, (2 * cells,))
    check_shape("b_c", bias, (cells,))
    gates = sigmoid(np.hstack([x, hidden]) @ gate_weights + gate_bias)
    reset, update = gates[:, :cells], gates[:, cells:]
    candidate = np.tanh(np.hstack([x, hidden * reset]) @ weights + bias)
    return reset, update, candidate, update * (hidden - candidate) + candidate
