"""Files on disk: graphs, SavedModels and checkpoints."""
