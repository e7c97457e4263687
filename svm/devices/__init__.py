"""Kernel matrices and kernel expansions that are evaluated on a GPU or on a Dask cluster."""
