"""Eager ops: a thin layer over sessions, in which each kind of call is a tiny cached plan."""
