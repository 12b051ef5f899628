"""Calling Python functions in other processes: the scheduler, interpreters and their launchers."""
