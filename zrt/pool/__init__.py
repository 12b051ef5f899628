"""`zrt.Executor`: tasks and actors on interpreters, and its adapters for joblib and Dask."""
