"""zrt runs dataflow graphs on worker processes."""
