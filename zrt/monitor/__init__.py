"""Watching jobs from outside: finding them, and saying what they are doing."""
