"""Regression problems solved as QPs."""

from qpkit.regression.constrained_least_squares import least_squares

__all__ = ["least_squares"]
