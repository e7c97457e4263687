"""Ruiz equilibration: scale factors for the variables, rows and objective that bring the entries near 1."""

import math

import numpy as np

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.rows import dispatch_by_storage, get_row_entry, get_row_span
from qpkit.linalg.types import Csr, Floats, Rows
from qpkit.linalg.vectors import fill_vector

_MAX_PASSES = 10
_MAX_GEOMETRIC_PASSES = 8
_IGNORED_BITS = 4.0  # of a column's geometric scale: within this range, Ruiz's method alone does better
_EXPONENT_BITS = 0x7FF << 52


@subroutine(forceinline=True)
def round_to_power_of_two(value: float) -> float:
    """The nearest power of two to a positive number. Scaling by one rounds nothing."""
    return float(
        np.int64(np.float64(value * math.sqrt(2.0)).view(np.int64) & _EXPONENT_BITS).view(np.float64)
    )


@subroutine(simd=True)
def _update_norms(rows: Rows, scale: Floats, norms: Floats) -> None:
    """Raise `norms` to the largest scaled entry of each column, and set them to that of each row."""
    n = rows.shape[1]
    for i in range(rows.shape[0]):
        first, count = get_row_span(rows, i)
        row_scale = scale[n + i]
        max_bits = np.int64(0)
        for k in range(count):
            j, value = get_row_entry(rows, i, first + k)
            size = abs(value) * row_scale * scale[j]
            norms[j] = size if size > norms[j] else norms[j]
            max_bits = max(max_bits, np.float64(size).view(np.int64))  # magnitudes order like their bits
        norms[n + i] = np.int64(max_bits).view(np.float64)


@subroutine(forceinline=True)
def _get_exponent(value: float) -> float:
    return float(((np.float64(value).view(np.int64) & _EXPONENT_BITS) >> 52) - 1023)


@subroutine(simd=True, allocates=True)
def _balance_columns(diagonal: Floats, rows: Rows, scale: Floats, totals: Floats) -> None:
    """Set scale[:n] by geometric scaling (Curtis and Reid, 1972), with sqrt(diagonal) as one more row.

    Unlike the fixed points of Ruiz's method, the least-squares fit of the exponents is independent of units.
    """
    n = len(diagonal)
    exponents, counts = scale[:n], np.empty(n)
    fill_vector(exponents, 0.0)
    diagonal_mean = 0.0
    for _ in range(_MAX_GEOMETRIC_PASSES):
        row_total = row_count = 0.0
        for j in range(n):
            counts[j] = diagonal[j] != 0.0
            row_total += counts[j] * (0.5 * _get_exponent(diagonal[j]) + exponents[j])
            row_count += counts[j]
        diagonal_mean = row_total / max(row_count, 1.0)
        for j in range(n):
            totals[j] = counts[j] * (0.5 * _get_exponent(diagonal[j]) - diagonal_mean)
        for i in range(rows.shape[0]):
            first, count = get_row_span(rows, i)
            row_total = row_count = 0.0
            for k in range(count):
                j, value = get_row_entry(rows, i, first + k)
                row_total += _get_exponent(value) + exponents[j] if value else 0.0
                row_count += value != 0.0
            row_mean = row_total / max(row_count, 1.0)
            for k in range(count if row_count > 1.0 else 0):
                j, value = get_row_entry(rows, i, first + k)
                totals[j] += _get_exponent(value) - row_mean if value else 0.0
                counts[j] += value != 0.0
        change = 0.0
        for j in range(n):
            exponent = -totals[j] / max(counts[j], 1.0)
            change = max(change, abs(exponent - exponents[j]))
            exponents[j] = exponent
        if change < 0.5 * _IGNORED_BITS:
            break
    for j in range(n):
        if diagonal[j] != 0.0:  # a change of units shows in G as well as in the rows
            from_diagonal = diagonal_mean - 0.5 * _get_exponent(diagonal[j])
            exponents[j] = min(max(exponents[j], min(from_diagonal, 0.0)), max(from_diagonal, 0.0))
        exponent = int(exponents[j] - min(max(exponents[j], -_IGNORED_BITS), _IGNORED_BITS))
        scale[j] = np.int64((min(max(exponent, -500), 500) + 1023) << 52).view(np.float64)


@compiled()
def equilibrate(diagonal: Floats, g: Floats, rows: Rows) -> tuple[Floats, float]:
    """Powers of two that scale the columns and then the rows, and one that scales the objective.

    This is Ruiz's method on [G rows'; rows 0]. Of G it needs only the `diagonal`, which bounds the rest.
    The columns, rows and objective are first normalised, so that their units hardly affect the result.
    """
    n, size = len(g), len(g) + rows.shape[0]
    scale = np.empty(size)
    norms = np.empty(size)
    _balance_columns(diagonal, rows, scale, norms)
    mean_diagonal = cost = 0.0
    for j in range(n):
        mean_diagonal += abs(diagonal[j]) * scale[j] * scale[j] / n
        cost += abs(g[j]) * scale[j] / n
    objective = (
        round_to_power_of_two(1 / max(mean_diagonal, cost)) if max(mean_diagonal, cost) > 1e-290 else 1.0
    )
    fill_vector(scale[n:], 1.0)
    for sweep in range(_MAX_PASSES + 1):
        for j in range(n):
            norms[j] = objective * abs(diagonal[j]) * scale[j] * scale[j]
        _update_norms(rows, scale, norms)
        has_converged = sweep > 0
        for k in range(0 if sweep else n, size):
            norm = norms[k] if norms[k] > 1e-290 else 1.0
            scale[k] /= math.sqrt(norm) if sweep else norm
            has_converged &= 0.25 < norm < 4.0
        if has_converged:
            break
    for k in range(size):
        scale[k] = round_to_power_of_two(scale[k])
    return scale, objective


@subroutine(simd=True)
def _scale_dense_rows(rows: Floats, by_row: Floats, by_column: Floats, factor: float) -> None:
    for i in range(rows.shape[0]):
        row, row_scale = rows[i], factor * by_row[i]
        for j in range(len(row)):
            row[j] *= row_scale * by_column[j]


@subroutine()
def _scale_sparse_rows(rows: Csr, by_row: Floats, by_column: Floats, factor: float) -> None:
    for i in range(rows.shape[0]):
        row_scale = factor * by_row[i]
        for p in range(rows.indptr[i], rows.indptr[i + 1]):
            rows.data[np.uint64(p)] *= row_scale * by_column[np.uint32(rows.indices[np.uint64(p)])]


scale_rows_in_place = dispatch_by_storage(_scale_dense_rows, _scale_sparse_rows)
"""scale_rows_in_place(rows, by_row, by_column, factor): multiply each entry by its scales and `factor`."""
