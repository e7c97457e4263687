"""Factorisations, orderings and matrix products. Nothing here depends on quadratic programs."""
