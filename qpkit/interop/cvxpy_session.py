"""The state that `CvxpySolver` keeps between solves of one cvxpy problem."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpkit.driver.thresholds import MAX_ADDED_ZEROS
from qpkit.linalg.types import Floats
from qpkit.problem import QP
from qpkit.solution import Farkas, Solution, Status
from qpkit.solver import Solver
from qpkit.transforms.singleton_rows import SingletonRows

_MIN_DENSE_FRACTION = 0.25  # above this fraction of nonzeros, dense storage makes a re-solve faster


class StandardForm(NamedTuple):
    """cvxpy's QP: minimise x'Px/2 + q'x subject to Ax = b, Fx <= h and lb <= x <= ub."""

    P: sparse.csc_array
    q: Floats
    A: sparse.csc_array
    b: Floats
    F: sparse.csc_array
    h: Floats
    lb: Floats
    ub: Floats


class _MatrixSnapshot:
    """The values of a matrix, and a reference to its pattern, which cvxpy reuses and never modifies."""

    def __init__(self, matrix: sparse.csc_array) -> None:
        self._shape, self._indptr, self._indices = matrix.shape, matrix.indptr, matrix.indices
        self._data = matrix.data.copy()

    def is_equal(self, matrix: sparse.csc_array) -> bool:
        shares_indices = self._indices.__array_interface__ == matrix.indices.__array_interface__
        return (
            self._shape == matrix.shape
            and np.array_equal(self._data, matrix.data)
            and np.array_equal(self._indptr, matrix.indptr)
            and (shares_indices or np.array_equal(self._indices, matrix.indices))
        )


def _should_store_dense(P: Any, A: Any, C: Any) -> bool:
    """cvxpy makes every matrix sparse, but only dense ones take the fast path of `Solver`."""
    entry_count = P.shape[0] * (P.shape[0] + A.shape[0] + C.shape[0])
    nonzero_count = P.nnz + A.nnz + C.nnz
    if nonzero_count >= _MIN_DENSE_FRACTION * entry_count:
        return True
    return entry_count - nonzero_count <= MAX_ADDED_ZEROS and bool(P.diagonal().all())


class Session:
    """A `Solver` for a sequence of standard forms, which is given only the parts that changed.

    cvxpy states ``x >= 0`` as rows. The solver has such rows as bounds, which cost far less.
    """

    def __init__(self, form: StandardForm, options: dict[str, Any], warm_start: Floats | None = None) -> None:
        self.options = options
        self.x = warm_start
        self._solver = Solver(QP(**self._convert_problem(form)), warm_start=warm_start, **options)

    def _convert_problem(self, form: StandardForm) -> dict[str, Any]:
        """Return the arguments of `QP`, and record the matrices for comparison with later forms."""
        self._snapshots = [_MatrixSnapshot(matrix) for matrix in (form.P, form.A, form.F)]
        self._is_unbounded = np.isinf(np.concatenate((form.lb, form.ub)))
        rows = -form.F.tocsr()
        rows.eliminate_zeros()
        self._singletons = SingletonRows(rows, form.lb, form.ub)
        matrices = {"G": form.P, "A": self._singletons.A, "C": form.A}
        if _should_store_dense(*matrices.values()):
            matrices = {name: matrix.toarray(order="C") for name, matrix in matrices.items()}
        return matrices | self._convert_vectors(form)

    def _convert_vectors(self, form: StandardForm) -> dict[str, Any]:
        b, lb, ub = self._singletons.convert_rhs(-form.h, form.lb, form.ub)
        return {"g": form.q, "b": b, "d": form.b, "lb": lb, "ub": ub}

    def update(self, form: StandardForm) -> None:
        """Replace the problem by `form`. After an exception, the session must be discarded."""
        has_same_structure = np.array_equal(self._is_unbounded, np.isinf(np.concatenate((form.lb, form.ub))))
        pairs = zip(self._snapshots, (form.P, form.A, form.F))
        if has_same_structure and all(snapshot.is_equal(matrix) for snapshot, matrix in pairs):
            self._solver.update(**self._convert_vectors(form))
        else:
            self._solver.update(**self._convert_problem(form))

    def solve(self) -> Solution:
        """Solve the current problem. The multipliers are those of the rows of F, including singletons."""
        solution = self._solver.solve()
        self.x = solution.x if solution.status is Status.optimal else None
        if isinstance(solution.certificate, Farkas):
            solution.certificate = self._singletons.restore_multipliers(solution.certificate)
        if solution.x is None:
            return solution
        lam, mu, lam_lb, lam_ub = self._singletons.restore_multipliers(solution)
        header = *solution.kkt, solution.objective, solution.excess
        values = np.concatenate((header, solution.x, lam_lb, lam_ub, lam, mu))
        restored = Solution(
            solution.status, solution.backend, solution.iterations, values, len(lam_lb), len(lam)
        )
        restored.gradient = solution.gradient
        return restored._record_attempts(solution.attempts)
