"""A session's part in an interpreter: its steps, and its `py_func` calls."""
