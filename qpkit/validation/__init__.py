"""Input validation: shapes, finite values, symmetry and convexity."""
