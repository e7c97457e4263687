"""Validation of data and parameters."""
