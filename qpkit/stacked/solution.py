"""What `solve_stacked` returns."""

import copy
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qpkit.diagnosis.adjoint import compute_signs, find_active_signs
from qpkit.driver.batch_loop import Signs
from qpkit.linalg.types import Floats, Indices
from qpkit.problem import QP
from qpkit.solution import HEADER_LENGTH, OBJECTIVE_INDEX, Solution, Status
from qpkit.stacked.gradients import StackedGradients, solve_adjoints
from qpkit.stacked.problem_stack import ProblemStack, add_batch_axis, to_batch_array

_STATUS_DTYPE = f"U{max(map(len, Status))}"


class StackedSolution:
    """The verified results of `solve_stacked`. ``result[k]`` is the `Solution` of problem k.

    The attributes have a leading batch axis. They are NaN for a problem that has no point.

    Attributes
    ----------
    status : numpy.ndarray of str
        The `Status` of each problem.
    x, lam, lam_upper, mu, lam_lb, lam_ub : numpy.ndarray
        The points and their multipliers, as in `Solution`.
    objective : numpy.ndarray
        The objective values: inf where infeasible, and -inf where unbounded.
    iterations : numpy.ndarray of int
        The iteration counts.
    """

    status: NDArray[np.str_]
    iterations: Indices

    def __init__(self, stack: ProblemStack, n_jobs: int | None) -> None:
        """Allocate the arrays, for `solve_stacked` to fill."""
        self._stack = stack
        self._n_jobs = n_jobs
        self._values = np.empty(
            (stack.size, HEADER_LENGTH + 3 * stack.n + stack.row_count + stack.upper_count)
        )
        self._general_results: dict[int, tuple[Solution, Signs | None]] = {}
        self._checksums: dict[int, list[int]] = {}
        self._has_equal_sides = stack.arrays["b"] == stack.arrays["b_upper"]
        self._has_equal_bounds = stack.arrays["lb"] == stack.arrays["ub"]
        self.status = np.full(stack.size, Status.optimal.value, _STATUS_DTYPE)
        self.iterations = np.zeros(stack.size, np.int64)

    def _store_general_result(self, index: int, qp: QP | None, solution: Solution) -> None:
        """Record a result of the general path. `qp` is None if the problem's data are invalid."""
        is_optimal = qp is not None and solution.status is Status.optimal
        self._general_results[index] = (
            solution,
            find_active_signs(qp, solution) if qp and is_optimal else None,
        )
        self.status[index], self.iterations[index] = solution.status.value, solution.iterations
        row = self._values[index]
        row[:] = np.nan
        row[OBJECTIVE_INDEX] = solution.objective
        if solution.x is not None:
            parts = solution.x, solution.lam_lb, solution.lam_ub, solution.lam, solution.mu
            row[HEADER_LENGTH:] = np.concatenate((*parts, solution.lam_upper[: self._stack.upper_count]))

    def _slice_values(self, start: int, length: int) -> Floats:
        return self._values[:, HEADER_LENGTH + start : HEADER_LENGTH + start + length]

    @property
    def x(self) -> Floats:
        """The points."""
        return self._slice_values(0, self._stack.n)

    @property
    def lam_lb(self) -> Floats:
        """The multipliers of x >= lb."""
        return self._slice_values(self._stack.n, self._stack.n)

    @property
    def lam_ub(self) -> Floats:
        """The multipliers of x <= ub."""
        return self._slice_values(2 * self._stack.n, self._stack.n)

    @property
    def lam(self) -> Floats:
        """The multipliers of Ax >= b."""
        return self._slice_values(3 * self._stack.n, self._stack.inequalities)

    @property
    def mu(self) -> Floats:
        """The multipliers of Cx = d."""
        stack = self._stack
        return self._slice_values(3 * stack.n + stack.inequalities, stack.row_count - stack.inequalities)

    @property
    def lam_upper(self) -> Floats:
        """The multipliers of Ax <= b_upper."""
        stack = self._stack
        if not stack.upper_count:
            return 0.0 * self.lam
        return self._slice_values(3 * stack.n + stack.row_count, stack.upper_count)

    @property
    def objective(self) -> Floats:
        """The objective values."""
        return self._values[:, OBJECTIVE_INDEX]

    def __len__(self) -> int:
        return self._stack.size

    def __getitem__(self, index: int) -> Solution:
        index = range(len(self))[operator.index(index)]
        if index in self._general_results:
            return copy.deepcopy(self._general_results[index][0])
        stack, values = self._stack, self._values[index].copy()
        sizes = stack.n, stack.inequalities
        iterations = int(self.iterations[index])
        return Solution(
            Status.optimal, "active_set", iterations, values, *sizes, upper_count=stack.upper_count
        )

    def __repr__(self) -> str:
        statuses, counts = np.unique(self.status, return_counts=True)
        listed = "".join(f", {count} {status}" for status, count in zip(statuses, counts))
        return f"<StackedSolution: {len(self)} problems of {self._stack.n} variables{listed}>"

    def _find_optimal(self) -> NDArray[np.bool_]:
        is_optimal = np.ones(len(self), np.bool_)
        is_optimal[[index for index, (_, signs) in self._general_results.items() if signs is None]] = False
        return is_optimal

    def _join_row_multipliers(self) -> Floats:
        """Return [lam - lam_upper, mu] as a new array."""
        z = self._slice_values(3 * self._stack.n, self._stack.row_count).copy()
        if self._stack.upper_count:
            z[:, : self._stack.upper_count] -= self.lam_upper
        return z

    def _find_active_signs(self) -> Signs:
        """Return the active constraints of each problem, as in `diagnosis.adjoint`; none if not optimal."""
        z, m = self._join_row_multipliers(), self._stack.inequalities
        parts = (
            compute_signs(z[:, :m], self._has_equal_sides),
            compute_signs(z[:, m:], np.array(True)),
            compute_signs(self.lam_lb - self.lam_ub, self._has_equal_bounds),
        )
        signs = np.concatenate(parts, axis=1)
        for index, (_, general_signs) in self._general_results.items():
            signs[index] = 0 if general_signs is None else general_signs
        return signs

    def _validate_cotangent(self, name: str, value: Any, length: int) -> Floats:
        cotangent = add_batch_axis(name, to_batch_array(name, value), (length,))
        if len(cotangent) not in (1, len(self)):
            raise ValueError(f"{name} must have shape ({len(self)}, {length}), not {cotangent.shape}")
        return cotangent

    def compute_gradients(
        self,
        dx: ArrayLike | None,
        dlam: ArrayLike | None = None,
        dmu: ArrayLike | None = None,
        dlam_upper: ArrayLike | None = None,
    ) -> StackedGradients:
        """Compute the vector-Jacobian product of each problem, as `derivatives` does for one.

        Parameters
        ----------
        dx, dlam, dmu, dlam_upper : array_like or None
            The gradients of a scalar function with respect to `x`, `lam`, `mu` and `lam_upper`. None means
            zero, and one without a batch axis applies to every problem.

        Returns
        -------
        StackedGradients
            They are NaN for a problem that is not optimal, or whose solution is not unique in a part that the
            function depends on. A problem whose arguments are all zero always has zero gradients.

        Raises
        ------
        ValueError
            If a shape is wrong, or G, A or C has been modified in place since the solve.
        """
        stack = self._stack
        n, m = stack.n, stack.inequalities
        signs, is_optimal = self._find_active_signs(), self._find_optimal()
        cotangents = np.zeros((len(self), n + stack.row_count))
        if dx is not None:
            cotangents[:, :n] = self._validate_cotangent("dx", dx, n)
        if dmu is not None:
            cotangents[:, n + m :] = self._validate_cotangent("dmu", dmu, stack.row_count - m)
        for name, value, sign in (("dlam", dlam, 1), ("dlam_upper", dlam_upper, -1)):
            if value is not None:
                is_used = (signs[:, :m] == sign) | ~is_optimal[:, None]
                cotangents[:, n : n + m] += sign * is_used * self._validate_cotangent(name, value, m)
        adjoints = solve_adjoints(stack, signs, is_optimal, cotangents, self._n_jobs, self._checksums)
        x, z = self.x.copy(), self._join_row_multipliers()
        x[~is_optimal] = z[~is_optimal] = 0.0
        return StackedGradients(stack, signs, x, z, adjoints)
