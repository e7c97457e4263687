"""Every size and density threshold by which `auto` selects a backend.

The comment above each group names the module of tests/benchmarks that set it.
"""

# The compiled fast path (dense_qp, repeated).
FAST_PATH_MAX_VARIABLES = 200
FAST_PATH_MAX_ROWS = 4000
FAST_PATH_MAX_RESOLVE_VARIABLES = 400  # a re-solve is cheap enough for the call overhead to matter up to here
FAST_PATH_MAX_STEPS = 5000

# Condensing in a Solver (control). Its set-up takes about n^3 operations.
MAX_CONDENSED_VARIABLES = 1000
MIN_CONDENSED_FRACTION = 0.33  # equalities per variable from which eliminating them saves time
MAX_SINGULAR_VARIABLES = 120  # up to here, the dual method re-solves faster even on a linear program

# Small problems (maros_meszaros, applications). `work_estimates` has the coefficients that decide on others.
TINY_VARIABLE_COUNT = 32  # a dense problem up to this size is not worth an estimate
MAX_TRIAL_WORK_RATIO = 2  # the fast path's limit, relative to the interior-point solve that follows a failure
MAX_ADDED_ZEROS = 15_000  # zeros that the cvxpy interface may store by converting to dense

# Block pivoting before the interior-point method (choice, repeated).
MAX_SPARSE_DENSITY = 0.05  # of G and the rows together
MAX_STORED_OPERATOR_VARIABLES = 100  # an implicit or low-rank G up to this size is cheapest stored dense
MAX_STORED_LOW_RANK_VARIABLES = 500  # the same, for a definite low-rank G
DENSE_ROW_FRACTION = 0.25  # of the variables, and of the entries, at which the rows dominate the cost

# low_rank (large_qp, linear_svm).
LOW_RANK_FEW_ROWS = 8
LOW_RANK_MIN_WORK = 20_000  # n * (rank + LOW_RANK_WORK_PER_VARIABLE), with few rows
LOW_RANK_WORK_PER_VARIABLE = 10
LOW_RANK_MIN_VARIABLES = 2000  # with many rows
LOW_RANK_MIN_VARIABLES_PER_ROW = 10

# Later backends (corners). The operations take about a second, in which no larger problem is solved.
MAX_ACTIVE_SET_OPERATIONS = 3e9
MAX_DUAL_METHOD_VARIABLES = 1000
MAX_RETRY_VARIABLES = 500  # up to this size, all backends try an absolute tolerance near rounding error
