"""`zrt.Executor`, and what it stands in for: `multiprocessing.Pool`, joblib and Dask."""
