"""Kernel products on the workers of a Dask cluster, each of which holds a partition of the rows."""
