"""Dorn's dual of a QP (Dorn, 1960, "Duality in quadratic programming"), and recovery of the primal solution.

Write the constraints as Mx >= h and let G = BB'. Stationarity requires M'z - g = Bu of the multipliers z.
A pivoted Cholesky factorisation eliminates u = F'z - u0, and leaves one equality on z for each non-pivot
variable, that is, for each basis vector of the null space of G. docs/duality.md has the derivation.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from qpkit.driver.certificate_search import recover_candidate
from qpkit.driver.options import build_settings
from qpkit.driver.pipeline import solve
from qpkit.hessians.explicit import Sparse
from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.semidefinite import SemidefiniteFactor, factorise_semidefinite, find_coupled_variables
from qpkit.linalg.types import Csr, Floats, as_matrix
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.verification import verify_candidate
from qpkit.problem import QP, Names
from qpkit.solution import Farkas, Solution, Status
from qpkit.transforms.ranged_form import scale_matrix
from qpkit.transforms.singleton_rows import SingletonRows, find_first_occurrences, find_singleton_rows
from qpkit.transforms.stacked_constraints import StackedConstraints

type Mask = NDArray[np.bool_]

_MAX_DENSE_BLOCK_SIZE = (
    2000  # coupled variables; a dense factor of more costs more than keeping them in the dual
)
_MIN_DENSE_FRACTION = 0.25  # above this fraction of nonzeros, dense products are faster than sparse ones


def _split_hessian(qp: QP) -> tuple[SemidefiniteFactor, sparse.csr_array, sparse.sparray]:
    """Return the factor of the part of G that is eliminated, and the matrices K and H of the remainder.

    The remainder adds variables w to the dual, K'w to Bu in stationarity, and w'Hw / 2 to the objective.
    """
    hessian = qp.hessian
    n = qp.n
    if isinstance(hessian, LowRank) and (
        n > _MAX_DENSE_BLOCK_SIZE or hessian.rank + (hessian.shift > 0).sum() < n
    ):
        K = sparse.csr_array(as_matrix(hessian.factor).T)
        return (
            factorise_semidefinite(sparse.diags_array(hessian.shift, format="csr")),
            K,
            sparse.eye_array(hessian.rank),
        )
    G = hessian.matrix if isinstance(hessian, Sparse) else hessian.toarray()
    if isinstance(hessian, Sparse) and find_coupled_variables(G).sum() > _MAX_DENSE_BLOCK_SIZE:
        has_curvature = G.diagonal() > 0
        return (
            factorise_semidefinite(sparse.csr_array((n, n))),
            G[has_curvature],
            G[has_curvature][:, has_curvature],
        )
    return factorise_semidefinite(G), sparse.csr_array((0, n)), sparse.csr_array((0, 0))


def _select_storage(matrix: sparse.csr_array, *, keep_sparse: bool) -> Floats | sparse.csr_array:
    is_dense = matrix.nnz >= _MIN_DENSE_FRACTION * matrix.shape[0] * matrix.shape[1]
    return matrix.toarray() if is_dense and not keep_sparse else matrix


def _build_dual_hessian(
    F: sparse.csr_array, H: sparse.sparray, *, keep_sparse: bool
) -> LowRank | sparse.csr_array:
    """Return FF' with H added to its trailing block. H is diagonal unless F is empty."""
    padded_H = sparse.block_diag([sparse.csr_array((F.shape[0] - H.shape[0],) * 2), H], format="csr")
    if not F.nnz:
        return padded_H
    columns, rows, values = find_singleton_rows(F.T.tocsr())
    shift = padded_H.diagonal() + np.bincount(rows, values**2, F.shape[0])
    if shift.all() and len(columns) < F.shape[1]:  # for example, slacks with a squared penalty
        return LowRank(
            _select_storage(F[:, np.delete(np.arange(F.shape[1]), columns)], keep_sparse=keep_sparse), shift
        )
    return LowRank(_select_storage(F, keep_sparse=keep_sparse), padded_H.diagonal())


def require_solution_of(problem: QP, solution: Solution, description: str) -> None:
    """Raise TypeError or ValueError unless `solution` is a `Solution` with the dimensions of `problem`."""
    if not isinstance(solution, Solution):
        raise TypeError(f"recover takes the Solution of the {description}, not {type(solution).__name__}")
    result = solution.certificate if solution.x is None else solution
    expected = problem.inequalities, problem.equalities, problem.n
    if isinstance(result, np.ndarray):
        matches = len(result) == problem.n
    else:
        matches = result is None or (len(result.lam), len(result.mu), len(result.lam_lb)) == expected
    if not matches:
        raise ValueError(f"the dimensions of solution do not match the {description}, {problem}")


class _Inequalities(SingletonRows):
    """The dual's Az >= b and z >= `lb`, with singleton rows as bounds. Stored pickles name this class."""

    def __init__(self, A: sparse.csr_array, b: Floats, lb: Floats) -> None:
        ub = np.full(len(lb), np.inf)
        super().__init__(A, lb, ub)
        self.b, self.lb, self.ub = self.convert_rhs(b, lb, ub)


class Dual:
    """The dual of a QP as another QP, as returned by `dual`.

    Parameters
    ----------
    primal : QP
        The primal problem.

    Attributes
    ----------
    primal : QP
        The primal problem.
    problem : QP
        The dual as a minimisation, so its optimal value is the negative of the primal's. Its variables are
        the primal's `lam`, `mu`, `lam_lb`, `lam_ub` and `lam_upper`, in that order. Those of infinite bounds
        are omitted, and so is one bound multiplier for each non-pivot variable of a singular G. A large
        sparse or low-rank G appends further variables.
    """

    primal: QP
    problem: QP

    def __init__(self, primal: QP) -> None:
        self.primal = primal
        self._constraints = constraints = StackedConstraints(primal)
        self._root, K, H = _split_hessian(primal)
        self._find_slack_multipliers()
        # A QP needs a variable. If the dual would have none, add the dummy primal constraint 0 >= -1.
        dummy_count = int(len(constraints.h) + K.shape[0] == len(self._slacks))
        M = sparse.vstack([constraints.M, sparse.csr_array((dummy_count, primal.n)), -K], format="csr")
        h = np.concatenate((constraints.h, np.full(dummy_count, -1.0), np.zeros(K.shape[0])))
        is_inequality = np.concatenate(
            (constraints.is_inequality, np.ones(dummy_count, bool), np.zeros(K.shape[0], bool))
        )
        self._kept = np.delete(np.arange(len(h)), self._slacks)
        self.problem = self._build_problem(M[self._kept], h[self._kept], is_inequality[self._kept], H)

    def _find_slack_multipliers(self) -> None:
        """Find the bound multipliers of non-pivot variables. Each is the slack of one dual equality."""
        constraints = self._constraints
        nonpivots = self._root.null_variables
        rows, variables, values = find_singleton_rows(constraints.M)
        is_bound = constraints.is_bound[rows] | (constraints.is_inequality[rows] & (constraints.h[rows] == 0))
        nonpivot_index = np.full(self.primal.n, -1)
        nonpivot_index[nonpivots] = np.arange(len(nonpivots))
        selected = find_first_occurrences(variables, is_bound & (nonpivot_index[variables] >= 0))
        self._slacks = rows[selected]
        self._slack_values = values[selected]
        self._bounded = nonpivot_index[variables[selected]]
        self._free = np.delete(np.arange(len(nonpivots)), self._bounded)
        self._origin = np.zeros(len(nonpivots))  # the non-pivot variables, at those bounds
        self._origin[self._bounded] = constraints.h[self._slacks] / self._slack_values

    def _build_problem(self, M: sparse.csr_array, h: Floats, is_inequality: Mask, H: sparse.sparray) -> QP:
        factor = self._root
        g = sparse.csr_array(self.primal.linear.g[None])
        self._F, self._u0 = factor.compute_range_jacobian(M), factor.compute_range_jacobian(g).toarray()[0]
        E, e = factor.multiply_null_basis(M).T.tocsr(), factor.multiply_null_basis(g).toarray()[0]
        self._A = scale_matrix(E[self._bounded], -1 / self._slack_values, np.ones(len(h)))
        self._b = -e[self._bounded] / self._slack_values
        self._inequalities = inequalities = _Inequalities(
            self._A, self._b, np.where(is_inequality, 0.0, -np.inf)
        )
        keep_sparse = isinstance(self.primal.rows, Csr) and not len(factor.pivots)
        return QP(
            _build_dual_hessian(self._F, H, keep_sparse=keep_sparse),
            E.T @ self._origin - self._F @ self._u0 - h,
            *(_select_storage(inequalities.A, keep_sparse=keep_sparse), inequalities.b),
            *(_select_storage(E[self._free], keep_sparse=keep_sparse), e[self._free]),
            lb=inequalities.lb,
            ub=inequalities.ub,
            constant=self._u0 @ self._u0 / 2 - e @ self._origin - self.primal.constant,
            names=self._build_names(),
        )

    def _build_names(self) -> Names | None:
        if self.primal.names is None:
            return None
        count = len(self._constraints.h)
        suffixes = {"lower bound": ".lb", "upper bound": ".ub", "upper side": ".upper"}
        constraints = [self._constraints[i] for i in self._kept[self._kept < count]]
        names = [constraint.name + suffixes.get(constraint.kind, "") for constraint in constraints]
        names += [f"w[{i}]" for i in range(len(self._kept) - len(names))]
        return Names(self.primal.names.problem, names if len(set(names)) == len(names) else ())

    def _recover_multipliers(self, z: Floats, *, is_ray: bool = False) -> Farkas:
        """Return the primal multipliers for a dual point `z`, or the Farkas certificate for a dual ray."""
        stacked = np.empty(len(z) + len(self._slacks))
        stacked[self._kept] = z
        stacked[self._slacks] = np.maximum(self._A @ z - (0.0 if is_ray else self._b), 0.0)
        return self._constraints.split(stacked[: len(self._constraints.h)])

    def _recover_nonpivot_values(self, multipliers: Solution | Farkas) -> Floats:
        """Return the non-pivot variables relative to `_origin`, from the multipliers of the dual."""
        values = np.empty(len(self._origin))
        values[self._free] = -multipliers.mu
        values[self._bounded] = self._inequalities.restore_multipliers(multipliers).lam / self._slack_values
        return values

    def _build_candidate(self, solution: Solution) -> Candidate:
        certificate: Any = solution.certificate
        if solution.status == Status.unbounded:
            return Candidate(
                Status.infeasible, certificate=self._recover_multipliers(certificate, is_ray=True)
            )
        if solution.status == Status.infeasible:
            ray = self._root.reconstruct_point(0 * self._u0, self._recover_nonpivot_values(certificate))
            return Candidate(Status.unbounded, certificate=ray)
        if solution.x is None:
            return Candidate(solution.status)
        x = self._root.reconstruct_point(
            self._F.T @ solution.x - self._u0, self._origin + self._recover_nonpivot_values(solution)
        )
        x = x.clip(self.primal.lb, self.primal.ub)
        return Candidate(solution.status, x, *self._recover_multipliers(solution.x))

    def recover(self, solution: Solution, *, tol: float | None = None, rtol: float | None = None) -> Solution:
        """Recover the primal solution from a dual solution, and verify it on the primal problem.

        Parameters
        ----------
        solution : Solution
            A solution of `problem`.
        tol, rtol : float, optional
            The tolerances of the verification, as in `solve`.

        Returns
        -------
        Solution
            The solution of `primal`. It is infeasible if the dual is unbounded, and unbounded or infeasible
            if the dual is infeasible.

        Raises
        ------
        TypeError
            If `solution` is not a `Solution`.
        ValueError
            If the dimensions of `solution` do not match `problem`.
        """
        require_solution_of(self.problem, solution, "dual problem")
        candidate = self._build_candidate(solution)
        settings = build_settings(tol, rtol)
        candidate.iterations = solution.iterations
        recovered = verify_candidate(self.primal, candidate, settings.tolerance, solution.backend)
        if recovered.status.settled or not solution.status.settled:
            return recovered
        # Small eigenvalues of G amplify the dual's error, and a ray also needs a feasible point.
        candidate.status = Status.inaccurate if candidate.status == Status.optimal else candidate.status
        refined = verify_candidate(
            self.primal,
            recover_candidate(self.primal, candidate, solve, settings),
            settings.tolerance,
            solution.backend,
        )
        return refined if refined.status.settled else recovered

    def __repr__(self) -> str:
        return f"<Dual of {self.primal}\n  problem {self.problem}>"


def dual(qp: QP) -> Dual:
    """Construct the dual of a problem.

    Parameters
    ----------
    qp : QP
        The primal problem.

    Returns
    -------
    Dual
        Solve its `problem`, and pass the solution to its `recover` method.

    Raises
    ------
    TypeError
        If `qp` is not a `QP`.
    TooLargeError
        If the dense factor of the dual's Hessian does not fit in memory.

    References
    ----------
    W. S. Dorn (1960). Duality in quadratic programming.

    Examples
    --------
    >>> import qpkit
    >>> dual = qpkit.dual(qpkit.QP([[2, 1], [1, 3]], [-3, -5], A=[[1, 2]], b=[5]))
    >>> dual.recover(qpkit.solve(dual.problem)).x.round(6)
    array([1., 2.])
    """
    if not isinstance(qp, QP):
        raise TypeError(f"dual takes a qpkit.QP, not {type(qp).__name__}")
    return Dual(qp)
