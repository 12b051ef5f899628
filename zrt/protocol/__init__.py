"""What clients, the master and the workers say to each other."""
