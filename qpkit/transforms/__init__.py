"""Equivalent and auxiliary formulations of a QP."""
