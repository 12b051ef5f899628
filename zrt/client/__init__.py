"""What runs in the user's process: sessions, graph building, eager ops and traces."""
