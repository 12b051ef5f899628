"""An executor's limit on memory: counting its values, and moving them to disk."""
