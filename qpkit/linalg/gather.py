"""Submatrices of a dense matrix and products with them, without temporary copies of whole rows."""

from typing import Any

import numpy as np

from qpkit.jit.decorators import compiled
from qpkit.linalg.types import Floats, Indices


@compiled(allocates=False)
def gather_block(matrix: Any, rows: Indices, columns: Indices, out: Any) -> None:
    """out = matrix[rows][:, columns]. A negative index in `rows` leaves that row of `out` unchanged."""
    for i in range(len(rows)):
        if rows[i] < 0:
            continue
        row = matrix[rows[i]]
        target = out[i]
        for j in range(len(columns)):
            target[j] = row[np.uint64(columns[j])]


@compiled(allocates=False)
def add_rows(matrix: Any, rows: Indices, weights: Floats, start_column: int, out: Floats) -> None:
    """out += weights @ matrix[rows, start_column : start_column + len(out)], added in the order of `rows`."""
    unrolled_count = len(rows) // 4 * 4  # four rows share each load and store of `out`
    for i in range(0, unrolled_count, 4):
        row0, row1 = matrix[rows[i], start_column:], matrix[rows[i + 1], start_column:]
        row2, row3 = matrix[rows[i + 2], start_column:], matrix[rows[i + 3], start_column:]
        w0, w1, w2, w3 = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        for j in range(len(out)):
            out[j] = out[j] + w0 * row0[j] + w1 * row1[j] + w2 * row2[j] + w3 * row3[j]
    for i in range(unrolled_count, len(rows)):
        row = matrix[rows[i], start_column:]
        weight = weights[i]
        for j in range(len(out)):
            out[j] += weight * row[j]


@compiled(allocates=False)
def add_gathered_rows(matrix: Any, rows: Indices, weights: Floats, columns: Indices, out: Floats) -> None:
    """out += weights @ matrix[rows][:, columns]. About five times the cost per entry of `add_rows`."""
    for i in range(len(rows)):
        row = matrix[rows[i]]
        weight = weights[i]
        for j in range(len(columns)):
            out[j] += weight * row[np.uint64(columns[j])]
