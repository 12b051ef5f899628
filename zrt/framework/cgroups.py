"""Finding the control groups whose limits apply to this process."""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePosixPath

SELF = Path("/proc/self")


def cgroup_folders(controller: str, process: Path = SELF) -> list[Path]:
    """The folders of the process's cgroup and of its visible ancestors, in versions 1 and 2."""
    try:
        memberships = os.fsdecode((process / "cgroup").read_bytes()).splitlines()
        mounts = os.fsdecode((process / "mountinfo").read_bytes()).splitlines()
    except OSError:
        return []
    groups = {}
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    folders = []
    for line in mounts:
        head, _, tail = line.partition(" - ")
        kind, *_, options = tail.split(" ")
        if kind in groups and (kind == "cgroup2" or controller in options.split(",")):
            root, mount_point = map(_unescape, head.split(" ")[3:5])
            # A container may be shown its own group at the mount point, under another name.
            group = groups[kind]
            inner = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            folders += [Path(mount_point, part) for part in (inner, *inner.parents)]
    return folders


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)
