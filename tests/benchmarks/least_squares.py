"""Non-negative least squares against SciPy's nnls: python -m tests.benchmarks.least_squares [name...]"""

import functools
import sys

import numpy as np
from scipy.optimize import nnls

import qpkit
from tests.benchmarks.report import (
    format_duration,
    measure_time,
    print_heading,
    print_row,
    print_summary,
    select_names,
)
from tests.support.least_squares_problems import FAMILIES, generate_design_matrix

SHAPES = {
    "Gaussian": [(100, 10), (300, 100), (2000, 500), (10000, 20), (20000, 200), (20, 200), (200, 2000)],
    "positive": [(100, 10), (1000, 200), (50000, 50), (100, 1000)],
    "interior": [(100, 10), (1000, 300)],
    "sparse solution": [(3000, 600), (200, 2000)],
    "deconvolution": [(100, 50), (600, 300), (2000, 1000)],
    "exponentials": [(64, 40), (2000, 200)],
    "condition 1e10": [(150, 50), (900, 300)],
}
MAX_PEER_ITERATIONS = 100_000  # its default of 3n is too few for some ill-conditioned problems
SEED_COUNT = 10


def compare_times(filters):
    cases = {f"{family}, {m} x {n}": (family, m, n) for family, shapes in SHAPES.items() for m, n in shapes}
    print_heading(
        "Time of `least_squares(M, y, lb=0)`", "problem", "iterations", "qpkit", "SciPy", "speed-up"
    )
    ratios = {}
    for name in select_names(cases, filters):
        family, m, n = cases[name]
        M, y = FAMILIES[family](np.random.default_rng(0), m, n)
        qpkit.least_squares(M, y, lb=0)
        fit, seconds = measure_time(functools.partial(qpkit.least_squares, M, y, lb=0))
        (x, _), peer_seconds = measure_time(functools.partial(nnls, M, y, maxiter=MAX_PEER_ITERATIONS))
        residual, peer_residual = (np.linalg.norm(M @ point - y) for point in (fit.x, x))
        assert fit.status == "optimal" and residual <= peer_residual + 1e-13 * np.linalg.norm(y), name
        ratios[name] = peer_seconds / seconds
        print_row(
            name,
            fit.iterations,
            format_duration(seconds),
            format_duration(peer_seconds),
            f"{ratios[name]:.2f}x",
        )
    print_summary("Against SciPy's nnls", ratios)


def compare_errors():
    print_heading(
        f"Largest error in a planted x, 90 x 30, over {SEED_COUNT} seeds", "condition", "qpkit", "SciPy"
    )
    for condition in (1e2, 1e6, 1e10, 1e12):
        errors = []
        for seed in range(SEED_COUNT):
            rng = np.random.default_rng(seed)
            M = generate_design_matrix(rng, 90, 30, condition)
            expected = rng.random(30) * (rng.random(30) < 0.8)
            y = M @ expected
            points = qpkit.least_squares(M, y, lb=0).x, nnls(M, y, maxiter=MAX_PEER_ITERATIONS)[0]
            errors.append([np.abs(x - expected).max() for x in points])
        print_row(f"{condition:.0e}", *(f"{error:.1e}" for error in np.max(errors, axis=0)))


if __name__ == "__main__":
    compare_times(sys.argv[1:])
    compare_errors()
