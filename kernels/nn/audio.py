"""WAV files, spectrograms and mel-frequency cepstral coefficients."""

from __future__ import annotations

import io
import wave
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from zrt.framework.dtypes import Array
from zrt.framework.errors import InvalidArgumentError
from zrt.kernels.nn.operands import check_rank, scalar
from zrt.kernels.registry import kernel

_SAMPLE = np.dtype(np.int16)
_FULL_SCALE = 1 << 15
_QUIETEST_BAND = 1e-12


@kernel("DecodeWav", inputs=["contents: string"], outputs=["audio: float32", "sample_rate: int32"])
def decode_wav(
    contents: Array, *, desired_channels: int = -1, desired_samples: int = -1
) -> tuple[Array, Array]:
    try:
        with wave.open(io.BytesIO(scalar("contents", contents))) as file:
            channels, width, rate, frames, *_ = file.getparams()
            data = file.readframes(frames)
    except (wave.Error, EOFError, RuntimeError) as error:
        cause = str(error) or "it is cut short"
        raise InvalidArgumentError(f"The contents are not a PCM WAV file: {cause}.") from None
    if width != _SAMPLE.itemsize:
        raise InvalidArgumentError(f"The WAV file has {8 * width}-bit samples; 16 are needed.")
    if len(data) != frames * channels * width:
        raise InvalidArgumentError("The WAV file is shorter than its header says.")
    shape = (
        frames if desired_samples == -1 else desired_samples,
        channels if desired_channels == -1 else desired_channels,
    )
    audio = np.zeros(shape, np.float32)
    samples = np.frombuffer(data, _SAMPLE).reshape(frames, channels)[: shape[0]]
    audio[:frames] = samples.take(np.arange(shape[1]), axis=1, mode="clip") / _FULL_SCALE
    return audio, np.array(rate, np.int32)


@kernel("EncodeWav", inputs=["audio: float32", "sample_rate: int32"], outputs=["contents: string"])
def encode_wav(audio: Array, sample_rate: Array) -> bytes:
    check_rank("audio", audio, 2)
    rate, channels = int(scalar("sample_rate", sample_rate)), audio.shape[1]
    if rate < 1 or not 0 < channels < _FULL_SCALE:
        raise InvalidArgumentError(f"A WAV file cannot have {channels} channels at {rate} Hz.")
    scaled = audio.astype(np.float64) * _FULL_SCALE
    samples = np.trunc(scaled + np.copysign(0.5, scaled)).clip(-_FULL_SCALE, _FULL_SCALE - 1)
    contents = io.BytesIO()
    with wave.open(contents, "wb") as file:
        file.setparams((channels, _SAMPLE.itemsize, rate, len(audio), "NONE", ""))
        file.writeframes(samples.astype(_SAMPLE).tobytes())
    return contents.getvalue()


@kernel("AudioSpectrogram", inputs=["input: float32"], outputs=["spectrogram: float32"])
def audio_spectrogram(
    audio: Array, *, window_size: int, stride: int, magnitude_squared: bool = False
) -> Array:
    check_rank("input", audio, 2)
    if window_size < 2 or stride < 1:
        raise InvalidArgumentError("Attr 'window_size' must be at least 2, and 'stride' positive.")
    length = 1 << (window_size - 1).bit_length()
    if len(audio) < window_size:
        return np.empty((audio.shape[1], 0, length // 2 + 1), np.float32)
    frames = sliding_window_view(audio.T, window_size, axis=1)[:, ::stride]
    magnitudes = abs(np.fft.rfft(frames * np.hanning(window_size + 1)[:-1], length))
    return np.asarray(magnitudes**2 if magnitude_squared else magnitudes, np.float32)


def _mel(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)


def _mel_bands(bins: int, rate: int, low: float, high: float, count: int) -> Array:
    """[bins, count]: triangular filters, evenly spaced in mels, that overlap by half."""
    bin_width = rate / 2 / (bins - 1)
    spacing = (_mel(high) - _mel(low)) / (count + 1)
    places = (_mel(np.arange(bins) * bin_width) - _mel(low)) / spacing
    bands: Array = (1 - abs(places[:, None] - np.arange(1, count + 1))).clip(min=0)
    bands[: int(1.5 + low / bin_width)] = 0
    return bands


@kernel("Mfcc", inputs=["spectrogram: float32", "sample_rate: int32"], outputs=["output: float32"])
def mfcc(
    spectrogram: Array,
    sample_rate: Array,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Array:
    check_rank("spectrogram", spectrogram, 3)
    rate, bins = int(scalar("sample_rate", sample_rate)), spectrogram.shape[2]
    low, high, count = lower_frequency_limit, upper_frequency_limit, filterbank_channel_count
    if not (rate > 0 and bins > 1 and 0 <= low < high and 0 < dct_coefficient_count <= count):
        raise InvalidArgumentError(
            f"{dct_coefficient_count} coefficients cannot be had from {count} bands between {low} "
            f"and {high} Hz, with {bins} bins at {rate} Hz."
        )
    energies = np.sqrt(spectrogram, dtype=np.float64) @ _mel_bands(bins, rate, low, high, count)
    angles = np.outer(np.arange(count) + 0.5, np.arange(dct_coefficient_count)) * np.pi / count
    cosines = np.sqrt(2 / count) * np.cos(angles)
    return np.asarray(np.log(energies.clip(min=_QUIETEST_BAND)) @ cosines, np.float32)
