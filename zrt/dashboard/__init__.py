"""A live page of jobs, served by a process of its own."""
