"""Building graphs from numpy expressions and Python functions."""

from zrt.graph import arrays  # noqa: F401  (it registers the builders of numpy's functions)
