"""Carrying messages between hosts."""
