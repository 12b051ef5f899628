"""The refusal to fork."""


class UnsafeFork(Exception):
    """Its text completes "each process is a new Python, because ..."."""
