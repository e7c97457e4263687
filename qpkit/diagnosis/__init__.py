"""Analysis of a problem and its solution: backend comparison, infeasibility analysis and sensitivity."""
