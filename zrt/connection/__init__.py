"""Reaching a running cluster: targets, keys, requests and deadlines."""
