"""The constants that several modules share. Every other threshold is defined in the module that uses it."""

# A bound this many times larger than the problem's scale is assumed to stand for infinity, so it does not
# influence the scaling or the initial point. The iterations still enforce it.
LARGE_BOUND = 1e6

# A positive divisor that is negligible beside any quantity of the scaled problem.
TINY = 1e-300

# From this merit on, the problem has a solution, and what a run cannot gain quickly is left to recovery.
ACCURATE_MERIT = 1e-9
# At this merit only rounding error remains.
CONVERGED_MERIT = 1e-11

# Thresholds on the infeasibility and unboundedness ratios of `residuals.py`. Above the strong one, the
# iterate is projected on to a certificate. The weak one suffices once the iterations make no more progress.
STRONG_DIVERGENCE_RATIO = 1e3
WEAK_DIVERGENCE_RATIO = 3.0
