"""An error in the form in which it travels between processes."""

from __future__ import annotations

import msgspec

from zrt.framework import errors


class Failure(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    code: errors.Code
    text: bytes  # not str: a message may quote a file name that is not valid Unicode
    node: str | None = None

    @classmethod
    def of(cls, error: errors.OpError) -> Failure:
        return cls(error.code, error.message.encode(errors="backslashreplace"), error.node)

    def as_error(self) -> errors.OpError:
        return errors.from_code(self.code, self.text.decode(errors="replace"), self.node)
