"""Conversion of fitted models to and from other libraries."""
