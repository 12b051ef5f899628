"""Reading files, and decoding and encoding images."""
