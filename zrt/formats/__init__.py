"""Files on disk (graphs, SavedModels and checkpoints), and showing the text in them."""
