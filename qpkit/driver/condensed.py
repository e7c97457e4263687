"""Re-solves of a sparse problem, or one with many equalities, on its condensed dense form.

Each solve maps the vectors to the reduced problem, pivots on that, and maps the result back. Its status comes
from the optimality rule on the original data.
"""

from typing import Any

import numpy as np

from qpkit.backends.active_set.block_pivoting import OUTCOME_RADIX
from qpkit.backends.active_set.pivoting import FAILED, OPTIMAL, UNFINISHED
from qpkit.driver import thresholds
from qpkit.driver.fast_path import is_small_and_dense
from qpkit.driver.resolve import DenseResolver
from qpkit.driver.selection import is_mostly_zero
from qpkit.hessians.explicit import Explicit
from qpkit.jit.buffers import view_buffer
from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.rows import add_row, dot_row, multiply_magnitudes, multiply_rows
from qpkit.linalg.tiles import add_combination, multiply_dense
from qpkit.linalg.types import Csr, Floats, Rows
from qpkit.linalg.vectors import fill_vector
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.packed import split_row_multipliers, view_linear_parts, view_point
from qpkit.optimality.residuals import HessianTerms, drop_negligible_entries, measure_optimality_in_workspace
from qpkit.optimality.tolerance import Tolerance
from qpkit.problem import QP
from qpkit.solution import EXCESS_INDEX, HEADER_LENGTH
from qpkit.transforms.condensing import Elimination, condense_matrices
from qpkit.validation.arrays import copy_sparse_matrix

# The limits of the reduced equations come from other terms than those of the original ones.
_REDUCED_TOLERANCE_FACTOR = 1e-2
# Rows of the scratch array, which has n columns. The measurement takes the last two.
_ORIGIN, _DIAGONAL, _PRODUCT, _MAGNITUDE, _GRADIENT, _BASIC, _MEASUREMENT = range(7)

type _Data = tuple[Any, ...]
"""The arrays of the sparse G and rows, the fields of `Elimination`, and the scratch array."""


@compiled(allocates=False)
def _reduce_vectors(data: _Data, vectors: Floats, reduced_vectors: Floats) -> None:
    """Write the vectors of the reduced problem, and to the scratch array the x at which y = 0."""
    basic, nonbasic, inverse, Z, scratch = data[6:]
    n, size, row_count = scratch.shape[1], len(nonbasic), len(data[3]) - 1
    G, rows = Csr(data[0], data[1], data[2], (n, n)), Csr(data[3], data[4], data[5], (row_count, n))
    m = row_count - len(basic)
    g, _, rhs, _, lb, ub, rhs_upper = view_linear_parts(rows, vectors, m)
    reduced_count = (len(reduced_vectors) - 3 * size) // 2
    lower, upper = reduced_vectors[3 * size :], reduced_vectors[3 * size + reduced_count :]
    origin, basic_values = scratch[_ORIGIN], scratch[_BASIC, : len(basic)]
    fill_vector(basic_values, 0.0)
    add_combination(inverse, np.int64(0), rhs[m:], basic_values)  # type: ignore[arg-type]
    for k in range(len(basic)):
        origin[basic[k]] = basic_values[k]
    for i in range(m):
        product = dot_row(rows, i, origin)
        lower[i], upper[i] = rhs[i] - product, rhs_upper[i] - product if len(rhs_upper) else np.inf
    for k in range(reduced_count - m):
        lower[m + k], upper[m + k] = lb[basic[k]] - basic_values[k], ub[basic[k]] - basic_values[k]
    for k in range(size):
        j = nonbasic[k]
        reduced_vectors[k] = g[j] + dot_row(G, j, origin)
        reduced_vectors[size + k], reduced_vectors[2 * size + k] = lb[j], ub[j]
    for k in range(len(basic)):
        basic_values[k] = g[basic[k]] + dot_row(G, basic[k], origin)
    add_combination(Z, np.int64(0), basic_values, reduced_vectors[:size])  # type: ignore[arg-type]


@subroutine()
def _expand_point(data: _Data, linear: Any, reduced_values: Floats, point: Any, is_clipped: bool) -> None:
    """Write x and every multiplier but those of the equalities."""
    basic, nonbasic, _, Z, scratch = data[6:]
    size, m = len(nonbasic), linear.inequalities
    reduced_count = (len(reduced_values) - HEADER_LENGTH - 3 * size) // 2
    reduced = view_point(reduced_values, size, reduced_count)
    reduced_upper = reduced_values[len(reduced_values) - reduced_count :]
    for k in range(size):
        j = nonbasic[k]
        point.x[j], point.lam_lb[j], point.lam_ub[j] = reduced.x[k], reduced.lam_lb[k], reduced.lam_ub[k]
    for i in range(m):
        point.z[i] = reduced.z[i] - reduced_upper[i]
    multiply_dense(Z, reduced.x, scratch[_BASIC, : len(basic)])
    for k in range(len(basic)):
        j = basic[k]
        has_row = m + k < reduced_count
        point.lam_lb[j] = reduced.z[m + k] if has_row else 0.0
        point.lam_ub[j] = reduced_upper[m + k] if has_row else 0.0
        value = scratch[_ORIGIN, j] + scratch[_BASIC, k]
        if is_clipped:
            value = min(max(value, linear.lb[j]), linear.ub[j])
        point.x[j] = linear.lb[j] if point.lam_lb[j] else linear.ub[j] if point.lam_ub[j] else value


@compiled(allocates=False)
def _expand_and_measure(
    data: _Data,
    vectors: Floats,
    reduced_values: Floats,
    absolute: float,
    relative: float,
    is_clipped: bool,
    values: Floats,
) -> bool:
    """Fill the `values` of the original problem. Returns whether they are optimal."""
    basic, _, inverse, _, scratch = data[6:]
    n, row_count = scratch.shape[1], len(data[3]) - 1
    G, rows = Csr(data[0], data[1], data[2], (n, n)), Csr(data[3], data[4], data[5], (row_count, n))
    m = row_count - len(basic)
    linear = view_linear_parts(rows, vectors, m)
    point = view_point(values, n, row_count)
    _expand_point(data, linear, reduced_values, point, is_clipped)
    terms = HessianTerms(scratch[_PRODUCT], scratch[_MAGNITUDE], scratch[_DIAGONAL], True)
    gradient, basic_gradient = scratch[_GRADIENT], scratch[_BASIC, : len(basic)]
    multiply_rows(G, point.x, gradient)
    for i in range(m):
        if point.z[i]:
            add_row(rows, i, -point.z[i], gradient)
    for k in range(len(basic)):
        j = basic[k]
        basic_gradient[k] = gradient[j] + linear.g[j] - point.lam_lb[j] + point.lam_ub[j]
    multiply_dense(inverse, basic_gradient, point.z[m:])
    workspace = view_buffer(scratch, _MEASUREMENT * n, (2 * n,), np.float64)
    for may_clean in (not is_clipped, False):
        multiply_rows(G, point.x, terms.product)
        multiply_magnitudes(G, point.x, terms.magnitude)
        measurement = measure_optimality_in_workspace(
            workspace,
            linear,
            point,
            terms,
            Tolerance(absolute, relative, 0.0),
            np.bool_(False),  # type: ignore[arg-type]
        )
        for k in range(HEADER_LENGTH):
            values[k] = measurement[k]
        if measurement.excess <= 1.0 or not (may_clean and drop_negligible_entries(point)):
            break
    split_row_multipliers(point, values)
    return values[EXCESS_INDEX] <= 1.0


def _to_csr(rows: Rows) -> Csr:
    from scipy.sparse import csr_array

    return rows if isinstance(rows, Csr) else copy_sparse_matrix("rows", csr_array(rows))


class CondensedResolver(DenseResolver):
    """Solves problems that have the matrices of `qp`, through the `reduced` problem of `elimination`."""

    def __init__(self, qp: QP, tolerance: Tolerance, reduced: QP, elimination: Elimination) -> None:
        super().__init__(qp, Tolerance(*(_REDUCED_TOLERANCE_FACTOR * value for value in tolerance)), reduced)
        assert isinstance(qp.hessian, Explicit)
        self._original_tolerances = tolerance[:2]
        self._elimination = elimination
        self.dense_values = np.zeros(HEADER_LENGTH + len(reduced.vectors))
        scratch = np.zeros((_MEASUREMENT + 2, qp.n))
        scratch[_DIAGONAL] = qp.hessian.diagonal()
        self._data = (*_to_csr(qp.hessian.rows)[:3], *_to_csr(qp.rows)[:3], *elimination, scratch)

    def set_start(self, qp: QP, start: Candidate) -> None:
        assert start.x is not None
        reduced = self.dense_qp
        _reduce_vectors(self._data, qp.vectors, reduced.vectors)
        basic, nonbasic, _, _ = self._elimination
        reduced_start = Candidate(start.status, start.x[nonbasic])
        if start.lam is not None and start.lam_lb is not None and start.lam_ub is not None:
            reduced_start.lam = np.append(start.lam, (start.lam_lb - start.lam_ub)[basic])[
                : reduced.inequalities
            ]
            reduced_start.lam_lb, reduced_start.lam_ub = start.lam_lb[nonbasic], start.lam_ub[nonbasic]
        super().set_start(reduced, reduced_start)

    def run_pivoting(self, vectors: Floats, max_steps: int, deadline: float) -> int:
        reduced_vectors = self.dense_qp.vectors
        _reduce_vectors(self._data, vectors, reduced_vectors)
        result = DenseResolver.run_pivoting(self, reduced_vectors, max_steps, deadline)
        outcome = result % OUTCOME_RADIX
        absolute, relative = self._original_tolerances
        is_optimal = _expand_and_measure(
            self._data, vectors, self.dense_values, absolute, relative, outcome != OPTIMAL, self.values
        )
        return result - outcome + (OPTIMAL if is_optimal else UNFINISHED if outcome == UNFINISHED else FAILED)


def build_resolver(qp: QP, tolerance: Tolerance, may_condense: bool) -> DenseResolver | None:
    """Return the fast path of a `Solver` for `qp`, or None if the general path suits it better."""
    is_dense = is_small_and_dense(qp, thresholds.FAST_PATH_MAX_RESOLVE_VARIABLES)
    if may_condense and _suits_condensing(qp, is_dense) and (condensed := condense_matrices(qp)):
        reduced = condensed[0]
        if not reduced.singular or reduced.n <= thresholds.MAX_SINGULAR_VARIABLES:
            return CondensedResolver(qp, tolerance, *condensed)
    return DenseResolver(qp, tolerance, qp) if is_dense else None


def _suits_condensing(qp: QP, is_dense: bool) -> bool:
    hessian = qp.hessian
    size = qp.n - qp.equalities
    if not isinstance(hessian, Explicit) or qp.bounds_cross or qp.n > thresholds.MAX_CONDENSED_VARIABLES:
        return False
    if (
        not 0 < size <= thresholds.FAST_PATH_MAX_RESOLVE_VARIABLES
        or qp.inequalities > thresholds.FAST_PATH_MAX_ROWS
    ):
        return False
    if size > thresholds.MAX_SINGULAR_VARIABLES and not hessian.diagonal().all():
        return False
    if qp.equalities >= thresholds.MIN_CONDENSED_FRACTION * qp.n:
        return not is_dense or qp.n > thresholds.TINY_VARIABLE_COUNT
    return not is_dense and (
        size <= thresholds.MAX_SINGULAR_VARIABLES or not is_mostly_zero(hessian.rows, qp.rows)
    )
