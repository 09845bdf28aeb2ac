"""Executors, which run the passes over the data on local threads or on a Dask cluster."""
