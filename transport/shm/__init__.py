"""Shared memory: allocating it, leasing it to other processes, and giving it back."""
