"""Train a model while other processes prepare its next batches.

The model learns to tell the pitch of a noisy tone from its spectrum. Each batch arrives through
shared memory, and only a few exist at once although the stream has no end.
"""

import itertools

import numpy as np

import zrt

BATCH, SAMPLES, PITCHES = 256, 1024, 8


def make_batch(seed):
    random = np.random.default_rng(seed)
    pitches = random.integers(PITCHES, size=BATCH)
    phases = np.outer(40 + 25 * pitches, np.linspace(0, 2 * np.pi, SAMPLES, endpoint=False))
    sounds = np.sin(phases + random.uniform(0, 2 * np.pi, (BATCH, 1)))
    sounds += random.normal(scale=3, size=sounds.shape)
    spectra = np.abs(np.fft.rfft(sounds))
    return (spectra - spectra.mean()) / spectra.std(), pitches


weights = np.zeros((SAMPLES // 2 + 1, PITCHES))
with zrt.Executor() as executor:
    batches = executor.map(make_batch, itertools.count(), buffersize=4)
    for step, (spectra, pitches) in enumerate(itertools.islice(batches, 31)):
        scores = spectra @ weights
        if step % 10 == 0:
            print(f"step {step}: accuracy {np.mean(scores.argmax(axis=1) == pitches):.2f}")
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        mistakes = odds / odds.sum(axis=1, keepdims=True) - np.eye(PITCHES)[pitches]
        weights -= 0.1 * spectra.T @ mistakes / BATCH
