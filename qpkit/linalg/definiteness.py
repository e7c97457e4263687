"""Whether a symmetric matrix is positive definite by more than the rounding error of a factorisation."""

import numpy as np

from qpkit.errors import TooLargeError
from qpkit.linalg.shifted_cholesky import factorise_with_shift
from qpkit.linalg.sparse.analysis import analyse_pattern
from qpkit.linalg.sparse.ldl import allocate_factor, factorise_ldl
from qpkit.linalg.types import Csr, Rows, as_matrix

_MIN_EIGENVALUE = 1e-13  # at unit diagonal


def is_definite(matrix: Rows) -> bool:
    """Whether `matrix` can be factorised once its diagonal is reduced by the fraction `_MIN_EIGENVALUE`."""
    diagonal = as_matrix(matrix).diagonal()
    if not (diagonal > 0).all():
        return False
    if not isinstance(matrix, Csr):
        return factorise_with_shift(lambda: np.array(matrix), [-_MIN_EIGENVALUE], diagonal) is not None
    try:
        symbolic = analyse_pattern(matrix, 1)[0]
    except TooLargeError:
        return False
    reduced = (1 - _MIN_EIGENVALUE) * diagonal
    return not factorise_ldl(symbolic, allocate_factor(symbolic), matrix.data, reduced, len(diagonal))
