"""Choosing a device for each node, and cutting the graph along those choices."""
