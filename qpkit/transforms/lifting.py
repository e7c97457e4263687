"""Lifting of a low-rank Hessian, as in the factor-model form of a portfolio QP.

With G = FF' + D, the term x'Gx equals x'Dx + w'w under the equalities F'x - w = 0. The lifted problem, in the
variables (x, w), has a diagonal Hessian and never forms FF'.
"""

from typing import Any

import numpy as np
from scipy import sparse

from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.types import Floats, as_matrix


def lift_low_rank(hessian: LowRank, constraint_matrix: Any, w_scale: float = 1.0) -> tuple[Floats, Any]:
    """Return the Hessian diagonal and the constraint matrix in the variables (x, w), with w = F'x / w_scale.

    The rows of `constraint_matrix` come first, and then one row of F'x / w_scale - w = 0 for each column of
    F. The result is CSR if F or `constraint_matrix` is sparse, and dense otherwise.
    """
    diagonal = np.append(hessian.shift, np.full(hessian.rank, w_scale**2))
    coupling = as_matrix(hessian.factor).T / w_scale
    if sparse.issparse(coupling) or sparse.issparse(constraint_matrix):
        coupling_rows = [sparse.csr_array(coupling), -sparse.eye_array(hessian.rank)]
        original_rows = [sparse.csr_array(constraint_matrix), None]
        return diagonal, sparse.block_array([original_rows, coupling_rows], format="csr")
    padding = np.zeros((len(constraint_matrix), hessian.rank))
    return diagonal, np.block([[constraint_matrix, padding], [coupling, -np.eye(hessian.rank)]])
