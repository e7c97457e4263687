"""Verification of candidates against the optimality conditions and certificate conditions."""
