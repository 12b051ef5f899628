"""The connection file: where a host's gateway listens, and the keys that it admits."""

from __future__ import annotations

import os
import re
import stat
from pathlib import Path

import msgspec

from zrt.calls.launch.folder import ACCESS_FILE, LOCAL_HOST
from zrt.formats.files import open_regular, write_atomically
from zrt.framework.errors import InvalidArgumentError, PermissionDeniedError
from zrt.transport.tcp.network import Keys

_MAX_BYTES = 1 << 16
_KEY = re.compile(r"[0-9a-zA-Z.:+=^!/*?&<>()\[\]{}@%$#-]{40}")


class Access(msgspec.Struct, frozen=True):
    url: str = msgspec.field(name="endpoint")
    host: str
    keys: Keys

    def write(self, path: Path) -> None:
        keys = msgspec.structs.replace(self.keys, server_secret=None)
        with write_atomically(path, mode=0o600) as file:
            file.write(msgspec.json.encode(Access(self.url, self.host, keys)) + b"\n")


def read_access(path: Path) -> Access:
    with open_regular(path) as file:
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid():
            raise PermissionDeniedError(f"The connection file '{path}' belongs to another user.")
        if status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise PermissionDeniedError(
                f"The connection file '{path}' has mode {stat.S_IMODE(status.st_mode):04o}, so "
                "others may have its keys. Restart the server for new keys, or `chmod 600` it."
            )
        text = file.read(_MAX_BYTES)
    try:
        access = msgspec.json.decode(text, type=Access)
        keys = access.keys.server_public, access.keys.client_public, access.keys.client_secret or ""
        if not all(map(_KEY.fullmatch, keys)) or not re.fullmatch("[^/+]+", access.host):
            raise ValueError("a key or the host's name is damaged")
    except (ValueError, msgspec.DecodeError) as error:
        raise InvalidArgumentError(
            f"'{path}' is not a connection file of `zrt serve`: {error}."
        ) from None
    return access


class _Host(msgspec.Struct):
    host: str


def read_host(folder: Path) -> str:
    """The name of the host that a socket folder serves."""
    try:
        return msgspec.json.decode((folder / ACCESS_FILE).read_bytes(), type=_Host).host
    except FileNotFoundError:
        return LOCAL_HOST
