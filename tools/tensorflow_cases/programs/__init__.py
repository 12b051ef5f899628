"""Whole programs. Each public function of a module builds a graph and returns its runs.

A run is what `Session.run` takes as fetches, or a `Run` if it has feeds. Variables and tables are
initialized first.
"""
