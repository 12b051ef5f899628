"""A seeded soak test: `python -m tools.soak --help`."""
