"""Running ops one at a time, with no graph: `Context().execute("MatMul", [a, b])`."""

from zrt.eager.context import Context

__all__ = ["Context"]
