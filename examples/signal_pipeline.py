"""Find the pitch of a stream of noisy recordings, with each of two stages on a worker of its own.

While one worker analyses a recording, the other is already cleaning the next. The cleaned audio
goes from one to the other through shared memory.
"""

import numpy as np

import zrt

RATE = 44_100
SECONDS = 4


def record(pitch):
    """A tone, under twice as much noise and a loud 50 Hz hum."""
    time = np.arange(RATE * SECONDS) / RATE
    noise = np.random.default_rng(pitch).normal(scale=2, size=time.size)
    return np.sin(2 * np.pi * pitch * time) + 5 * np.sin(2 * np.pi * 50 * time) + noise


def remove_hum(audio):
    """Any Python can run in a py_func."""
    spectrum = np.fft.rfft(audio)
    spectrum[np.fft.rfftfreq(audio.size, 1 / RATE) < 80] = 0
    return np.fft.irfft(spectrum, audio.size)


def find_pitch(audio):
    """Plain numpy: given a tensor, it builds the graph's nodes."""
    frames = audio.reshape(-1, RATE) * np.hanning(RATE)
    power = np.abs(np.fft.rfft(frames)) ** 2
    return power.mean(axis=0).argmax()


with zrt.Graph().as_default() as graph:
    recording = zrt.placeholder(np.float64, shape=(RATE * SECONDS,))
    with zrt.device("/task:0"):
        clean = zrt.py_func(remove_hum, [recording], np.float64)
    with zrt.device("/task:1"):
        pitch = find_pitch(clean)

scale = [262, 294, 330, 349, 392, 440, 494, 523]
with zrt.Session(graph=graph) as session:
    analyse = session.make_callable(pitch, [recording])
    for played, heard in zip(scale, analyse.map(map(record, scale)), strict=True):
        print(f"played {played} Hz, heard {heard} Hz")
