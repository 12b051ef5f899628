"""Pipelines of users' functions over any iterable. They are users of the scheduler of calls.

Stream -> plan -> nodes in the client, which pull from one another on the reader's thread
                    `Parallel` nodes -> tasks -> a `Chain` of fused stages in a process
"""
