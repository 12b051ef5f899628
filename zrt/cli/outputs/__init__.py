"""What `zrt run` writes."""
