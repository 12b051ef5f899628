"""Numeric kernels: elementwise ops, reductions, matrix products and transforms."""
