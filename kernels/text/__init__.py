"""Strings, hashing and parsing."""
