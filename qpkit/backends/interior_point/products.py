"""Matrix-vector products with the data of the scaled problem."""

from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.jit.decorators import subroutine
from qpkit.linalg.rows import dot_row, get_row_entry, get_row_span
from qpkit.linalg.types import Floats, Rows


@subroutine(simd=True)
def multiply_hessian(problem: ScaledProblem, x: Floats, out: Floats) -> None:
    """Set `out` to Gx."""
    if problem.is_diagonal:
        for j in range(len(problem.g)):
            out[j] = problem.hessian_diagonal[j] * x[j]
    else:
        for j in range(len(problem.g)):
            out[j] = dot_row(problem.G, j, x)


@subroutine(simd=True)
def multiply_constraints(M: Rows, x: Floats, y: Floats, product: Floats, transpose_product: Floats) -> None:
    """Set `product` to Mx and add M'y to `transpose_product`, in one pass over `M`."""
    for i in range(M.shape[0]):
        start, count = get_row_span(M, i)
        multiplier = y[i]
        row_sum = 0.0
        for k in range(count):
            j, value = get_row_entry(M, i, start + k)
            row_sum += value * x[j]
            transpose_product[j] += multiplier * value
        product[i] = row_sum
