"""Run over Dask collections, on their workers."""
