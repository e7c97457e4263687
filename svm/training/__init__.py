"""Solving the QPs of a fit under an estimator's settings."""
