"""Views, for compiled code, of the packed `vectors` of a `QP` and the packed `values` of a `Solution`."""

from qpkit.jit.decorators import subroutine
from qpkit.linalg.types import Floats, Rows
from qpkit.optimality.residuals import Point
from qpkit.problem import LinearParts
from qpkit.solution import HEADER_LENGTH


@subroutine(forceinline=True)
def view_linear_parts(rows: Rows, vectors: Floats, inequality_count: int) -> LinearParts:
    """Return `QP.linear`."""
    row_count, n = rows.shape
    rhs_end = 3 * n + row_count
    lb, ub = vectors[n : 2 * n], vectors[2 * n : 3 * n]
    return LinearParts(
        vectors[:n], rows, vectors[3 * n : rhs_end], inequality_count, lb, ub, vectors[rhs_end:]
    )


@subroutine(forceinline=True)
def view_point(values: Floats, n: int, row_count: int) -> Point:
    """Return the point in `values`, without lam_upper."""
    vectors = values[HEADER_LENGTH:]
    return Point(vectors[:n], vectors[3 * n : 3 * n + row_count], vectors[n : 2 * n], vectors[2 * n : 3 * n])


@subroutine(forceinline=True)
def split_row_multipliers(point: Point, values: Floats) -> None:
    """Move the negative multipliers of two-sided rows from `point`, a view of `values`, to lam_upper."""
    lam_upper = values[HEADER_LENGTH + 3 * len(point.x) + len(point.z) :]
    for i in range(len(lam_upper)):
        lam_upper[i] = -point.z[i] if point.z[i] < 0.0 else 0.0
        point.z[i] += lam_upper[i]
