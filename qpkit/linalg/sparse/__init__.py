"""LDL' factorisation of sparse quasi-definite matrices: ordering, symbolic analysis and numeric phase."""
