"""Cholesky with an added multiple of a diagonal (Nocedal and Wright, Numerical Optimization, section 3.4)."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.linalg.lapack import dpotrf

from qpkit.linalg.types import Floats


def factorise_with_shift(
    build_matrix: Callable[[], Floats], shifts: Iterable[float], weights: Floats | float = 1.0
) -> tuple[Floats, float] | None:
    """Factorise S + shift * diag(weights) as R'R, for the first of `shifts` that makes it positive definite.

    `build_matrix` returns S as a new C-ordered array. It is overwritten, so one copy is held at a time. Only
    its upper triangle is read. Returns (R, shift), or None if every shift fails. R is the upper triangle of
    a C-ordered array whose strict lower triangle is unchanged.
    """
    for shift in shifts:
        matrix = build_matrix()
        np.fill_diagonal(matrix, matrix.diagonal() + shift * weights)
        factor, failed = dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
        if not failed:
            return factor.T, shift
        del matrix, factor
    return None
