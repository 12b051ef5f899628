"""Users' values and functions, pickled so that they behave elsewhere as they do at home.

`packing` is the way in. Large buffers stay out of the pickle, and go through shared memory.
"""
