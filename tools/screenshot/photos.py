"""A job to watch: a stream with a slow stage, beside tasks of which some fail."""

import itertools
import time

import numpy as np

import zrt


def decode(number):
    time.sleep(0.03)
    return np.full((256, 256, 3), number % 255, np.uint8)


def detect_faces(image):
    end = time.monotonic() + 0.15 + 0.04 * (int(image[0, 0, 0]) % 5)
    while time.monotonic() < end:
        np.sort(image, axis=None)
        time.sleep(0.002)
    return image


def index_album(number):
    time.sleep(0.7 + 0.25 * (number % 3))
    if number % 7 == 3:
        raise ValueError(f"album {number} has no cover")
    return np.full(1 << 20, number)


if __name__ == "__main__":
    with zrt.Executor(3, memory_limit=128 << 20) as executor:
        photos = (
            zrt.stream(itertools.count(), executor=executor, memory_limit=64 << 20)
            .map(decode)
            .map(detect_faces, workers=2)
            .batch(8)
        )
        albums = []
        for number, _ in enumerate(photos):
            albums += [executor.submit(index_album, 2 * number + n) for n in range(2)]
            del albums[:-12]
