"""Loaded SavedModels."""
