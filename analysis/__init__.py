"""Passes from graph to graph. None does I/O or changes its input."""
