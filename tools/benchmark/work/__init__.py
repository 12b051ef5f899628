"""The work that the rows measure."""
