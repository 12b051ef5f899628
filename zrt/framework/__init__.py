"""What every layer shares: errors, dtypes, device names, op definitions and the graph IR."""
