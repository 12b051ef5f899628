"""The master process: sessions, plans, deadlines and the life of the workers."""
