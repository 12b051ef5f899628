"""zrt and its peers on the same work. `python -m tools.benchmark --help` lists the options."""
