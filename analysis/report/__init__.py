"""Descriptions of a graph or a plan, for people to read."""
