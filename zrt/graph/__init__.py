"""Building graphs from numpy expressions and Python functions."""
