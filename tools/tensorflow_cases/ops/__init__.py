"""Single ops. Each module has a `cases()` that yields a `Call` for each case."""
