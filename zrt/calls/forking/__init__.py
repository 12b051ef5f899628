"""Forking the user's program without the hazards of a fork, which docs/forking.md lists.

`fork.py` has the steps. Each other module knows one kind of thing that a fork inherits.
"""
