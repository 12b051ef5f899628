"""The refusal to fork."""


class UnsafeFork(Exception):
    """Its text completes "The processes are new Pythons, because ..."."""
