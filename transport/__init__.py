"""Messages over ZeroMQ and arrays in shared memory. Nothing here knows of graphs."""
