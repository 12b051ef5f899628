"""Device names, whole or partial: /job:J/replica:N/task:N/device:TYPE:N."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from zrt.framework.errors import InvalidArgumentError

# Planning adds this to the device of a node that runs in its session's interpreter there.
INTERPRETER = "/interpreter"
GPU_NEEDS = (
    "A GPU device needs an NVIDIA card, the extra 'gpu' of zrt-runtime and, on a cluster that "
    "you start, device_count={'GPU': n} or zrt serve --gpus."
)

_WORD = r"[A-Za-z][A-Za-z0-9_]*"
_COMPONENT = re.compile(
    rf"job:(?:(?P<job>{_WORD})|\*)"
    r"|replica:(?:(?P<replica>[0-9]{1,9})|\*)"
    r"|task:(?:(?P<task>[0-9]{1,9})|\*)"
    rf"|(?:device:(?:(?P<type>{_WORD})|\*)|(?P<old_type>cpu|CPU|gpu|GPU)(?=:))"
    r"(?::(?:(?P<index>[0-9]{1,9})|\*))?"
)


class DeviceSpec(NamedTuple):
    """A device name. A field that is None matches anything."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    number: int | None = None

    def matches(self, device: DeviceSpec) -> bool:
        return all(mine in (None, theirs) for mine, theirs in zip(self, device, strict=True))

    def conflicts_with(self, other: DeviceSpec) -> bool:
        return any(None not in (a, b) and a != b for a, b in zip(self, other, strict=True))

    def over(self, fallback: DeviceSpec) -> DeviceSpec:
        """This spec, with the fields that it leaves open taken from `fallback`."""
        return fallback._replace(**{k: v for k, v in self._asdict().items() if v is not None})

    def __str__(self) -> str:
        fields = {"job": self.job, "replica": self.replica, "task": self.task}
        name = "".join(f"/{key}:{value}" for key, value in fields.items() if value is not None)
        if self.type is None and self.number is None:
            return name
        return f"{name}/device:{self.type or '*'}:{'*' if self.number is None else self.number}"


@functools.lru_cache(maxsize=4096)
def parse_device(name: str) -> DeviceSpec:
    found: dict[str, str] = {}
    for component in filter(None, name.split("/")):
        match = _COMPONENT.fullmatch(component)
        if match is None:
            raise InvalidArgumentError(
                f"Malformed device name {name!r}. Write /job:NAME/replica:N/task:N/device:CPU:N, "
                "or any part of that."
            )
        found.update((key, value) for key, value in match.groupdict().items() if value)

    def number(key: str) -> int | None:
        return int(found[key]) if key in found else None

    kind = found["old_type"].upper() if "old_type" in found else found.get("type")
    return DeviceSpec(found.get("job"), number("replica"), number("task"), kind, number("index"))


@functools.lru_cache(maxsize=4096)
def task_of(device: str) -> str:
    """The name of the worker that has this device, or of the interpreter on it."""
    if device.endswith(INTERPRETER):
        return task_of(device.removesuffix(INTERPRETER)) + INTERPRETER
    return str(parse_device(device)._replace(type=None, number=None))


@functools.lru_cache(maxsize=4096)
def gpu_of(device: str) -> int | None:
    """The number of the GPU that this full name means, if it means one."""
    spec = DeviceSpec() if device.endswith(INTERPRETER) else parse_device(device)
    return spec.number if spec.type == "GPU" else None


def gpus_named(devices: Iterable[str]) -> int:
    """How many GPUs a worker needs for these requests. A malformed one is left to placement."""
    count = 0
    for name in devices:
        with contextlib.suppress(InvalidArgumentError):
            if (spec := parse_device(name)).type == "GPU":
                count = max(count, (spec.number or 0) + 1)
    return count


def filter_devices(devices: Iterable[str], filters: Iterable[str]) -> list[str]:
    """The devices that match any filter; all of them if there is none."""
    specs = [parse_device(text) for text in filters] or [DeviceSpec()]
    return [name for name in devices if any(spec.matches(parse_device(name)) for spec in specs)]
