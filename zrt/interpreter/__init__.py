"""The process that runs user code: one session's functions, or one executor's tasks."""
