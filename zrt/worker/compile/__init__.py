"""Turning a worker's partition into Python code."""
