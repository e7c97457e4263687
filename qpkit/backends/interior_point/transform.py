"""The transformation of a QP into the scaled problem, and of points and certificates between the two."""

import numpy as np

from qpkit.backends.interior_point.formulation import Formulation
from qpkit.backends.interior_point.presolve import Components, Reduction, postsolve_multipliers, presolve
from qpkit.backends.interior_point.scaled_problem import (
    Scaling,
    build_scaled_problem,
    replace_vectors,
    unscale_point,
)
from qpkit.backends.interior_point.substitution import (
    restore_variables,
    select_pivot_rows,
    substitute_variables,
)
from qpkit.jit.decorators import compiled
from qpkit.jit.direct_call import call_overload
from qpkit.linalg.rows import dot_row, multiply_rows
from qpkit.linalg.types import Csr, Floats, Rows
from qpkit.linalg.vectors import copy_vector
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.residuals import Point
from qpkit.problem import QP, LinearParts
from qpkit.solution import Farkas


@compiled(allocates=False)
def _postsolve(
    G: Rows, linear: LinearParts, reduction: Reduction, scaling: Scaling, point: Floats, out: Floats
) -> None:
    """Fill `out` with x, lam_lb, lam_ub and the row multipliers of the problem before presolve."""
    n = len(linear.g)
    x, lam_lb, multipliers = out[:n], out[n : 2 * n], out[2 * n :]
    copy_vector(reduction.x, x)
    unscale_point(scaling, point, x, multipliers)
    gradient = lam_lb  # scratch space until the last loop
    for j in range(n):
        gradient[j] = dot_row(G, j, x) + linear.g[j]
    postsolve_multipliers(linear.rows, reduction, x, gradient, multipliers)
    for j in range(n):
        lam_lb[j], multipliers[j] = max(multipliers[j], 0.0), max(-multipliers[j], 0.0)


@compiled(allocates=False)
def _scale_point(
    components: Components, n: int, scaling: Scaling, values: Floats, multipliers: Floats, out: Floats
) -> None:
    """Fill `out` with the scaled point. A bound takes the multiplier of the removed row that set it."""
    for k, index in enumerate(scaling.original_index):
        multiplier = multipliers[index]
        lower_source, upper_source = components[index].lower_source, components[index].upper_source
        for row in (lower_source, upper_source if upper_source != lower_source else np.int32(-1)):
            if row >= 0:
                multiplier += multipliers[n + row] * components[n + row].ratio
        out[0, k] = values[index] / scaling.scale[k]
        out[1, k] = multiplier * scaling.scale[k] * scaling.objective_scale


class Transform:
    """Substitutes, presolves and scales a formulation of `qp` into `problem`.

    A scaled point is an array whose first two rows are the components' values and signed multipliers.
    """

    def __init__(self, qp: QP, formulation: Formulation) -> None:
        self.formulation = formulation
        system_type, G, hessian_diagonal, is_diagonal, _ = formulation
        self._presolve(qp)
        self.problem, self.scaling = call_overload(
            build_scaled_problem, system_type, G, hessian_diagonal, is_diagonal, self._linear, self._reduction
        )
        # The components are the variables of `qp`, the lifted variables, its rows, and the lifted rows.
        self._row_start = len(hessian_diagonal)
        self._lifted_row_start = self._row_start + qp.rows.shape[0]

    def _presolve(self, qp: QP) -> None:
        self.qp = qp
        self._linear = linear = self.formulation.get_linear_parts(qp)
        self._substitution = None
        if linear.inequalities and isinstance(linear.rows, Csr):
            pivots = np.empty(len(linear.g), np.int64), np.empty(len(linear.g))
            if call_overload(select_pivot_rows, Csr, linear, self.formulation.hessian_diagonal, *pivots):
                self._substitution = pivots
                self._linear = call_overload(substitute_variables, Csr, linear, *pivots)
        self._reduction = call_overload(presolve, type(linear.rows), self._linear)

    def update_vectors(self, qp: QP) -> bool:
        """Change to a `qp` with the same matrices. Return False if it needs a new `Transform` instead."""
        old = self._substitution
        self._presolve(qp)
        new = self._substitution
        if (old or new) and not (old and new and np.array_equal(old[0], new[0])):
            return False
        G, problem = self.formulation.G, self.problem
        bounds, is_valid = replace_vectors(G, self._linear, self._reduction, self.scaling, problem)
        self.problem = problem._replace(bounds=bounds)
        return is_valid

    def restore_point(self, point: Floats) -> Point:
        """Return the point of `qp` that corresponds to a scaled `point`."""
        return self._restore(point, self._linear, self._reduction)

    def restore_farkas(self, point: Floats) -> Farkas:
        """Return the multipliers of a scaled `point` as an unverified certificate of infeasibility."""
        direction = np.zeros(point.shape)
        direction[1] = point[1]
        if self._row_start > self.qp.n:  # the multipliers of lifted rows are part of Gx, not of a constraint
            direction[1, self.scaling.original_index >= self._lifted_row_start] = 0.0
        _, y, lam_lb, lam_ub = self._restore_direction(direction)
        return Farkas(y[: self.qp.inequalities], y[self.qp.inequalities :], lam_lb, lam_ub)

    def restore_ray(self, point: Floats) -> Floats:
        """Return the x of a scaled `point` as an unverified certificate of unboundedness."""
        return self._restore_direction(point).x

    def scale_warm_start(self, start: Candidate) -> Floats:
        """Return `start` as a scaled point. The values of its rows are left for the caller to compute."""
        n = self.qp.n
        row_start, lifted_row_start = self._row_start, self._lifted_row_start
        components = self._reduction.components
        values, multipliers = np.zeros((2, len(components)))
        values[:n] = start.x
        for part, sign, offset in (
            (start.lam_lb, 1.0, 0),
            (start.lam_ub, -1.0, 0),
            (start.lam, 1.0, row_start),
            (start.mu, 1.0, row_start + self.qp.inequalities),
        ):
            if part is not None:
                multipliers[offset : offset + len(part)] += sign * part
        if row_start > n or self._substitution:
            multiply_rows(self.formulation.rows, values[:row_start], values[row_start:])
        if row_start > n:  # each lifted row is F'x / scale = w, and the Hessian entry of w is scale squared
            values[n:row_start] = values[lifted_row_start:]
            multipliers[lifted_row_start:] = -values[n:row_start] * self.formulation.hessian_diagonal[n:]
        if self._substitution:
            variables = np.flatnonzero(self._substitution[0] >= 0)
            rows = row_start + self._substitution[0][variables]
            values[variables], multipliers[variables] = values[rows], multipliers[rows]
        out = np.empty((2, len(self.scaling.scale)))
        _scale_point(components, row_start, self.scaling, values, multipliers, out)
        return out

    def _restore(self, point: Floats, linear: LinearParts, reduction: Reduction) -> Point:
        n, lifted_n = self.qp.n, self._row_start
        out = np.empty(2 * lifted_n + len(reduction.components))
        system_type, G, _, _, rows = self.formulation
        call_overload(_postsolve, system_type, G, linear, reduction, self.scaling, point, out)
        if self._substitution:
            assert isinstance(rows, Csr)
            call_overload(restore_variables, Csr, rows, *self._substitution, out)
        y = out[3 * lifted_n : 2 * lifted_n + self._lifted_row_start]
        return Point(out[:n], y, out[lifted_n : lifted_n + n], out[2 * lifted_n : 2 * lifted_n + n])

    def _restore_direction(self, direction: Floats) -> Point:
        """Restore `direction` as a point of the homogeneous problem, whose g and bounds are zero."""
        components = self._reduction.components.copy()
        components["lower"] = components["upper"] = 0.0
        zero = np.zeros(self._row_start)
        reduction = Reduction(components, self._reduction.fixed, zero)
        return self._restore(direction, self._linear._replace(g=zero), reduction)
