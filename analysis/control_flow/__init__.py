"""Passes that turn conds, loops, calls and ref variables into a form that can be partitioned."""
