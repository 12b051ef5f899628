"""Giving each process random streams of its own, which are the same in every run of a program."""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
from typing import Any

from zrt.calls.forking import reach
from zrt.calls.forking.objects import Objects, loaded_class


class Generators:
    """All of the program's. Made in the client, whose own streams it leaves as they are."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._global_state = random.getstate()  # which a fork replaces
        self._of_torch: list[Any] = []
        if kind := loaded_class("torch", "Generator"):
            found = reach.instances_of(kind, with_script=True)
            found.append(sys.modules["torch"].default_generator)
            self._of_torch = list({id(generator): generator for generator in found}.values())

    def enter_process(self, number: object) -> None:
        random.setstate(self._global_state)
        for own in self._objects.of(random.Random):
            if not isinstance(own, random.SystemRandom):
                random.Random.seed(own, seed_from(random.Random.getstate(own), number))
                own.gauss_next = None
        for bits in self._objects.of(loaded_class("numpy.random", "BitGenerator")):
            with contextlib.suppress(TypeError, NotImplementedError):  # a kind that takes no seed
                bits.state = type(bits)(seed_from(bits.random_raw(4).tolist(), number)).state
        for legacy in self._objects.of(loaded_class("numpy.random", "RandomState")):
            legacy.set_state(legacy.get_state(legacy=False) | {"has_gauss": 0})
        for generator in self._of_torch:
            generator.manual_seed(seed_from(state_of_torch(generator), number))


def state_of_torch(generator: Any) -> bytes:
    return bytes(generator.get_state().numpy())


def global_states() -> dict[str, int]:
    """For new Pythons: a digest of each global generator's state, by its module."""
    states: dict[str, object] = {"random": random.getstate()}
    if numpy_random := sys.modules.get("numpy.random"):
        states["numpy.random"] = numpy_random.get_bit_generator().state
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        states["torch"] = state_of_torch(generator)
    return {module: seed_from(state, None) for module, state in states.items()}


def seed_global(state: int, number: object, module: Any) -> None:
    seed = seed_from(state, number)
    if module.__name__ == "torch":
        module.manual_seed(seed)
    else:
        module.seed(seed if module is random else divmod(seed, 1 << 32))


def seed_from(state: object, number: object) -> int:
    """Seeding with bytes hashes them."""
    return random.Random(pickle.dumps((state, number))).getrandbits(63)
