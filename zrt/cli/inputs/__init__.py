"""What `zrt run` reads: literals, whole files, and records a piece at a time."""
