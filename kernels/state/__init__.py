"""Variables, optimizers, queues, tables, containers and random numbers."""
