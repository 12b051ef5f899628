"""The side that asks for calls: an executor's runtime in its client, and its guests elsewhere."""
