"""Norms of vectors and of a matrix's rows or columns, for use outside compiled code."""

from typing import Any

import numpy as np

from qpkit.linalg.types import Floats


def compute_max_norm(values: Floats) -> float:
    """Return the infinity norm of `values`, which is 0 for an empty array."""
    return float(np.abs(values).max(initial=0.0))


def compute_inverse_norms(matrix: Any, axis: int) -> Floats:
    """Return 1 / the 2-norm of each column (`axis` 0) or row (`axis` 1), or 1 where the norm is 0.

    `matrix` is a NumPy array or a SciPy sparse array.
    """
    norms = np.sqrt((matrix * matrix).sum(axis=axis))
    return 1 / np.where(norms > 0, norms, 1.0)
