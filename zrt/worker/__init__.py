"""A worker process: it turns its share of a plan into Python and runs steps of it."""
