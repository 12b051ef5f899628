"""Ops that check, print or summarise values, and ops that fail on request."""
