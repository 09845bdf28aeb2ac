"""Who runs a pass: local threads, or a Dask cluster."""
