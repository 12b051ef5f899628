"""Rearranging, slicing and searching tensors of any dtype."""
