"""Recurrent cells and audio."""

import numpy as np
import pytest
from scipy.special import expit

from tests.kernels.nn.support import floats, noise, run
from zrt.framework.errors import InvalidArgumentError


@pytest.mark.parametrize(
    ("op", "gates", "bias"), [("BlockLSTM", "icfo", 1), ("BlockLSTMV2", "ifco", 0)]
)
def test_lstm_runs_for_its_length_and_then_gives_zeros(op, gates, bias):
    x, state, hidden = noise(3, 2, 5), noise(2, 4), noise(2, 4, seed=1)
    weights, peepholes, offsets = noise(9, 16), noise(3, 4), noise(16)
    operands = np.int64(2), x, state, hidden, weights, *peepholes, offsets
    result = run(op, *operands, cell_clip=0.5, use_peephole=True)[-1]
    for time in range(2):
        sums = np.hsplit(np.hstack([x[time], hidden]) @ weights + offsets, 4)
        i, c, f, o = (sums[gates.index(gate)] for gate in "icfo")
        kept = state * expit(f + bias + state * peepholes[1])
        state = (kept + np.tanh(c) * expit(i + state * peepholes[0])).clip(-0.5, 0.5)
        hidden = np.tanh(state) * expit(o + state * peepholes[2])
        np.testing.assert_allclose(result[time], hidden)
    assert not result[2].any()


@pytest.mark.parametrize(("reset", "update"), [(0, 0), (1, 0), (1, 1)])
def test_gru_gates(reset, update):
    x, hidden, weights = noise(2, 3), noise(2, 1), noise(4, 1)
    gate_bias = np.array([reset, update]) * 200.0 - 100
    result = run("GRUBlockCell", x, hidden, np.zeros((4, 2)), weights, gate_bias, [0.5])[-1]
    candidate = np.tanh(np.hstack([x, hidden * reset]) @ weights + 0.5)
    np.testing.assert_allclose(result, hidden if update else candidate)


def test_wav_round_trip_with_padding_and_more_channels():
    contents = run("EncodeWav", floats([0.5], [-2]), np.int32(8000))
    audio, rate = run("DecodeWav", contents, desired_channels=2, desired_samples=3)
    assert (audio.tolist(), rate) == ([[0.5, 0.5], [-1, -1], [0, 0]], 8000)


def test_every_truncated_wav_is_refused():
    contents = run("EncodeWav", floats([0.5], [-2]), np.int32(8000))[()]
    for length in range(len(contents)):
        with pytest.raises(InvalidArgumentError, match="WAV"):
            run("DecodeWav", np.array(contents[:length], object))


def test_a_tone_fills_its_bin_and_leaks_into_the_two_beside_it():
    tone = np.cos(np.arange(32, dtype=np.float32) * np.pi / 2)[:, None]
    spectrogram = run("AudioSpectrogram", tone, window_size=16, stride=8)
    np.testing.assert_allclose(spectrogram, [[[0, 0, 0, 2, 4, 2, 0, 0, 0]] * 3], atol=1e-4)


def test_loudness_moves_only_the_first_cepstral_coefficient():
    power = noise(1, 2, 257, dtype=np.float32) ** 2
    quiet, loud = (run("Mfcc", power * gain, np.int32(16000)) for gain in (1, np.e**2))
    np.testing.assert_allclose(loud - quiet, [[[np.sqrt(80)] + [0] * 12] * 2], atol=1e-4)
