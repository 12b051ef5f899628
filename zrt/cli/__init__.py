"""The `zrt` command."""
