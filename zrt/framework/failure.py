"""An error in the form in which it travels between processes."""

from __future__ import annotations

import msgspec

from zrt.framework import errors


class Failure(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    code: errors.Code
    text: bytes  # not str: a message may quote a file name that is not valid Unicode
    node: str | None = None
    raised: bytes | None = None

    @classmethod
    def of(cls, error: errors.OpError) -> Failure:
        text = error.message.encode(errors="backslashreplace")
        return cls(error.code, text, error.node, error.raised)

    def as_error(self) -> errors.OpError:
        error = errors.from_code(self.code, self.text.decode(errors="replace"), self.node)
        error.raised = self.raised
        return error
