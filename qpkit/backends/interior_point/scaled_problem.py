"""The presolved and equilibrated problem on which the method iterates."""

from typing import Any, NamedTuple

import numpy as np

from qpkit.backends.interior_point.constants import LARGE_BOUND
from qpkit.backends.interior_point.presolve import Components, Reduction
from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.rows import dispatch_by_storage, dot_row, get_row_entry, get_row_span
from qpkit.linalg.types import Csr, Floats, Rows, Unsigned
from qpkit.linalg.vectors import fill_vector, max_abs
from qpkit.problem import LinearParts
from qpkit.transforms.scaling import equilibrate, round_to_power_of_two, scale_rows_in_place

_REMOVED = 0xFFFFFFFF  # the new index of a variable that presolve removed
_INFINITE_BOUND = 1e150  # a larger bound is dropped, because its square would overflow
_MIN_MAGNITUDE = 1e-100  # a smaller estimate of x or the gradient is treated as zero, and not divided by
_MAX_MAGNITUDE_CHANGE = 16.0  # of those estimates, for a scaling to be reused


class Bounds(NamedTuple):
    """The finite bounds of the variables and inequality rows: sign[t] * (x, Mx)[component[t]] >= rhs[t]."""

    component: Unsigned
    sign: Floats
    rhs: Floats


class ScaledProblem(NamedTuple):
    """Minimise x'Gx/2 + g'x subject to `bounds`, with the last len(d) entries of Mx equal to d."""

    G: Any  # Rows, in the storage that the KKT system reads
    hessian_diagonal: Floats
    is_diagonal: bool  # whether G has no off-diagonal entries
    g: Floats
    M: Any
    d: Floats
    bounds: Bounds


class Scaling(NamedTuple):
    """The map from the components of the scaled problem to those of the original one.

    original value = value * scale, and original multiplier = multiplier / (scale * objective_scale).
    """

    original_index: Unsigned
    scale: Floats
    objective_scale: float


@subroutine(allocates=True)
def _extract_dense(matrix: Floats, rows: Unsigned, columns: Unsigned, new_index: Unsigned) -> Floats:
    out = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        source, target = matrix[rows[i]], out[i]
        for j in range(len(columns)):
            target[j] = source[j] if len(columns) == len(new_index) else source[columns[j]]
    return out


@subroutine(allocates=True)
def _extract_sparse(matrix: Csr, rows: Unsigned, columns: Unsigned, new_index: Unsigned) -> Csr:
    capacity = len(matrix.data) + 1  # an entry is written before it is known to be kept
    indptr = np.empty(len(rows) + 1, np.int64)
    indices = np.empty(capacity, np.int32)
    data = np.empty(capacity)
    end = np.uint64(0)
    indptr[0] = 0
    for i in range(len(rows)):
        start, count = get_row_span(matrix, rows[i])
        for k in range(count):
            j, data[end] = get_row_entry(matrix, rows[i], start + k)
            indices[end] = new_index[j]
            end += np.uint64(new_index[j] != _REMOVED)
        indptr[i + 1] = end
    return Csr(indptr, indices[:end], data[:end], (len(rows), len(columns)))


_extract_submatrix = dispatch_by_storage(_extract_dense, _extract_sparse, allocates=True)


@subroutine(allocates=True)
def _find_kept_columns(components: Components, n: int) -> tuple[Unsigned, Unsigned]:
    """Return the variables that presolve kept, and the new index of each original variable."""
    columns = np.empty(n, np.uint32)
    new_index = np.empty(n, np.uint32)
    column_count = 0
    for j in range(n):
        columns[column_count] = j
        new_index[j] = column_count if components[j].kept else _REMOVED
        column_count += components[j].kept
    return columns[:column_count], new_index


@subroutine(allocates=True)
def _find_kept_rows(components: Components, n: int) -> tuple[Unsigned, int]:
    """Return the rows that presolve kept, inequalities first, and the number of inequalities."""
    rows = np.empty(len(components) - n, np.uint32)
    row_count = inequality_count = 0
    for is_equality in (False, True):
        inequality_count = row_count
        for i in range(len(rows)):
            row = components[n + i]
            if row.kept and (row.lower == row.upper) == is_equality:
                rows[row_count] = i
                row_count += 1
    return rows[:row_count], inequality_count


@subroutine(allocates=True)
def _build_bounds(rows: Rows, reduction: Reduction, scaling: Scaling, d: Floats) -> Bounds:
    """Return the scaled bounds of the kept components, and write the equalities' right-hand sides to `d`."""
    n = len(reduction.x)
    equality_start = len(scaling.original_index) - len(d)
    index = np.empty(2 * equality_start, np.uint32)
    sign = np.empty(2 * equality_start)
    rhs = np.empty(2 * equality_start)
    bound_count = 0
    for k in range(len(scaling.original_index)):
        component = reduction.components[scaling.original_index[k]]
        fixed_sum = 0.0
        if len(reduction.fixed) and scaling.original_index[k] >= n:
            fixed_sum = dot_row(rows, scaling.original_index[k] - n, reduction.x)
        if k >= equality_start:
            d[k - equality_start] = (component.lower - fixed_sum) / scaling.scale[k]
            continue
        for bound_sign, bound in ((1.0, component.lower), (-1.0, component.upper)):
            index[bound_count] = k
            sign[bound_count] = bound_sign
            rhs[bound_count] = bound_sign * (bound - fixed_sum) / scaling.scale[k]
            bound_count += rhs[bound_count] > -_INFINITE_BOUND
    return Bounds(index[:bound_count], sign[:bound_count], rhs[:bound_count])


@subroutine()
def _estimate_magnitudes(diagonal: Floats, g: Floats, d: Floats, bound_rhs: Floats) -> tuple[float, float]:
    """Return estimates of the magnitudes of x and of the gradient at the solution, as powers of two."""
    violation_at_zero = max_abs(d)
    for rhs in bound_rhs:
        violation_at_zero = max(violation_at_zero, rhs)
    rhs_sum = 0.0
    rhs_count = 0
    for vector in (d, bound_rhs):
        for rhs in vector:
            if 0.0 < abs(rhs) < LARGE_BOUND * max(violation_at_zero, 1.0):
                rhs_sum += abs(rhs)
                rhs_count += 1
    mean_cost = mean_curvature = 0.0
    for j in range(len(g)):
        mean_cost += abs(g[j]) / len(g)
        mean_curvature += abs(diagonal[j]) / len(g)
    x_magnitude = rhs_sum / rhs_count if rhs_count else mean_cost / mean_curvature if mean_curvature else 1.0
    x_magnitude = x_magnitude if x_magnitude > _MIN_MAGNITUDE else 1.0
    gradient_magnitude = max(mean_cost, mean_curvature * x_magnitude)
    gradient_magnitude = gradient_magnitude if gradient_magnitude > _MIN_MAGNITUDE else 1.0
    return round_to_power_of_two(x_magnitude), round_to_power_of_two(gradient_magnitude)


@subroutine(forceinline=True)
def _scale_vector(values: Floats, factor: float) -> None:
    for k in range(len(values)):
        values[k] *= factor


@compiled()
def build_scaled_problem(
    G: Rows, hessian_diagonal: Floats, is_diagonal: bool, linear: LinearParts, reduction: Reduction
) -> tuple[ScaledProblem, Scaling]:
    """Apply `reduction`, equilibrate, and rescale so that x and the gradient are expected to be near 1."""
    original_n = len(hessian_diagonal)
    columns, new_index = _find_kept_columns(reduction.components, original_n)
    rows, inequality_count = _find_kept_rows(reduction.components, original_n)
    n = len(columns)
    M = _extract_submatrix(linear.rows, rows, columns, new_index)
    g = np.empty(n)
    diagonal = np.empty(n)
    original_index = np.empty(n + len(rows), np.uint32)
    for j in range(n):
        original_index[j] = columns[j]
        diagonal[j] = hessian_diagonal[columns[j]]
        g[j] = linear.g[columns[j]] + (dot_row(G, columns[j], reduction.x) if n < original_n else 0.0)

    scale, objective_scale = equilibrate(diagonal, g, M)
    scale_rows_in_place(M, scale[n:], scale, 1.0)
    for j in range(n):
        g[j] *= objective_scale * scale[j]
        diagonal[j] *= objective_scale * scale[j] * scale[j]
    for i in range(len(rows)):
        original_index[n + i] = original_n + rows[i]
        scale[n + i] = 1 / scale[n + i]
    d = np.empty(len(rows) - inequality_count)
    bounds = _build_bounds(linear.rows, reduction, Scaling(original_index, scale, objective_scale), d)
    reduced_G = _extract_submatrix(G, columns, columns, new_index)
    problem = ScaledProblem(reduced_G, diagonal, is_diagonal, g, M, d, bounds)

    x_magnitude, gradient_magnitude = _estimate_magnitudes(diagonal, g, d, bounds.rhs)
    scale_rows_in_place(problem.G, scale, scale, objective_scale * x_magnitude / gradient_magnitude)
    _scale_vector(diagonal, x_magnitude / gradient_magnitude)
    _scale_vector(g, 1 / gradient_magnitude)
    _scale_vector(d, 1 / x_magnitude)
    _scale_vector(bounds.rhs, 1 / x_magnitude)
    _scale_vector(scale, x_magnitude)
    return problem, Scaling(original_index, scale, objective_scale / (x_magnitude * gradient_magnitude))


@compiled()
def replace_vectors(
    G: Rows, linear: LinearParts, reduction: Reduction, scaling: Scaling, problem: ScaledProblem
) -> tuple[Bounds, bool]:
    """Overwrite g and d of `problem` with those of `linear`. Return its bounds, and whether they are valid.

    They are not if `reduction` keeps other components, or if `scaling` does not suit the new vectors.
    """
    n = len(problem.g)
    equality_start = len(scaling.original_index) - len(problem.d)
    kept_count = 0
    for component in reduction.components:
        kept_count += component.kept
    is_valid = kept_count == len(scaling.original_index)
    for k, index in enumerate(scaling.original_index):
        component = reduction.components[index]
        is_valid &= component.kept and (component.lower == component.upper) == (k >= equality_start)
        if k < n:
            cost = linear.g[index] + (dot_row(G, index, reduction.x) if len(reduction.fixed) else 0.0)
            problem.g[k] = cost * scaling.scale[k] * scaling.objective_scale
    bounds = _build_bounds(linear.rows, reduction, scaling, problem.d)
    for magnitude in _estimate_magnitudes(problem.hessian_diagonal, problem.g, problem.d, bounds.rhs):
        is_valid &= 1 / _MAX_MAGNITUDE_CHANGE <= magnitude <= _MAX_MAGNITUDE_CHANGE
    return bounds, is_valid


@subroutine()
def unscale_point(scaling: Scaling, point: Floats, x: Floats, multipliers: Floats) -> None:
    """Write the values and multipliers in rows 0 and 1 of `point` to the original `x` and `multipliers`."""
    original_index, scale, objective_scale = scaling
    fill_vector(multipliers, 0.0)
    for k in range(len(original_index)):
        if original_index[k] < len(x):
            x[original_index[k]] = point[0, k] * scale[k]
        multipliers[original_index[k]] = point[1, k] / (scale[k] * objective_scale)
