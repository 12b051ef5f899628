"""Messages over ZeroMQ and arrays in shared memory. Nothing here knows of graphs."""

# Of the wire format. It is here so that starting a cluster need not import the rest first.
VERSION = 3
