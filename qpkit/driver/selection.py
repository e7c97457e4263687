"""Stage 1 of a solve: the backends to try, in order. docs/backends.md has the same rules as a table."""

from collections.abc import Iterator

from qpkit.backends import get_backend
from qpkit.backends.active_set import ActiveSet
from qpkit.backends.protocol import Backend
from qpkit.driver import thresholds
from qpkit.driver.options import resolve_backend
from qpkit.driver.work_estimates import (
    estimate_active_set_work,
    estimate_interior_point_work,
)
from qpkit.hessians.explicit import Dense, Explicit
from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.density import estimate_nonzero_count
from qpkit.linalg.types import Csr, Rows
from qpkit.optimality.settings import Settings
from qpkit.problem import QP
from qpkit.solution import Attempt


def select_backends(
    qp: QP, backend: str | Backend, settings: Settings, attempts: list[Attempt]
) -> Iterator[Backend]:
    """The named backend alone, or for "auto" the likely fastest first. The caller appends to `attempts`."""
    if backend != "auto":
        yield resolve_backend(backend)
        return
    hessian = qp.hessian
    if isinstance(hessian, LowRank) and _prefers_low_rank(qp, hessian.rank, settings):
        from qpkit.backends.low_rank import LowRankBackend

        yield LowRankBackend(ignore_row_limit=False)
        # It fails through rounding error, on which smo would iterate for hours.
        names = ["interior_point", "active_set"]
    elif not isinstance(hessian, Explicit | LowRank) and (
        settings.tolerance.stationarity or qp.n > thresholds.MAX_STORED_OPERATOR_VARIABLES
    ):
        names = ["smo", "interior_point", "active_set"]
    elif qp.n <= thresholds.TINY_VARIABLE_COUNT and not isinstance(qp.rows, Csr):
        names = ["active_set", "interior_point"]
    else:
        names = ["interior_point", "active_set"]
        if _prefers_block_pivoting(qp):
            yield ActiveSet(thresholds.MAX_ACTIVE_SET_OPERATIONS)
            names.pop()
    for name in names:
        if name != "active_set":
            yield get_backend(name)
        elif qp.n <= thresholds.MAX_DUAL_METHOD_VARIABLES:
            yield ActiveSet(thresholds.MAX_ACTIVE_SET_OPERATIONS)
    if not attempts:  # all refused, for lack of memory
        yield get_backend("smo")


def is_mostly_zero(G: Rows, rows: Rows) -> bool:
    """Whether a sparse method has much to gain on these matrices, however they are stored."""
    entry_count = G.shape[0] * (G.shape[0] + rows.shape[0])
    return (
        estimate_nonzero_count(G) + estimate_nonzero_count(rows)
        <= thresholds.MAX_SPARSE_DENSITY * entry_count
    )


def _prefers_low_rank(qp: QP, rank: int, settings: Settings) -> bool:
    row_count = qp.rows.shape[0]
    has_few_rows = row_count <= thresholds.LOW_RANK_FEW_ROWS
    # Linear SVMs of any size: low_rank puts variables exactly on their bounds.
    if settings.tolerance.stationarity and (has_few_rows or not rank):
        return True
    if has_few_rows:
        work = qp.n * (rank + thresholds.LOW_RANK_WORK_PER_VARIABLE)
        return qp.n > thresholds.MAX_STORED_OPERATOR_VARIABLES and work >= thresholds.LOW_RANK_MIN_WORK
    return qp.n >= max(
        thresholds.LOW_RANK_MIN_VARIABLES, thresholds.LOW_RANK_MIN_VARIABLES_PER_ROW * row_count
    )


def _prefers_block_pivoting(qp: QP) -> bool:
    """Whether dense block pivoting is likely to converge, and sooner than the interior-point method."""
    hessian = qp.hessian
    n = qp.n
    row_count = qp.rows.shape[0]
    if not isinstance(hessian, Explicit):
        if n <= thresholds.MAX_STORED_OPERATOR_VARIABLES:
            return True
        if not (isinstance(hessian, LowRank) and hessian.shift.all()):
            return False
        fraction = thresholds.DENSE_ROW_FRACTION
        rows_dominate = (
            row_count > fraction * n and estimate_nonzero_count(qp.rows) > fraction * n * row_count
        )
        return n <= thresholds.MAX_STORED_LOW_RANK_VARIABLES or rows_dominate
    if is_mostly_zero(hessian.rows, qp.rows):
        return False
    if isinstance(hessian, Dense):  # a singular G slows down all phases but the primal method
        return not qp.singular or (not qp.inequalities and row_count <= 1)
    # A smaller problem has had its trial on the fast path.
    has_suitable_size = thresholds.FAST_PATH_MAX_VARIABLES < n <= thresholds.MAX_DUAL_METHOD_VARIABLES
    return has_suitable_size and estimate_active_set_work(qp) <= estimate_interior_point_work(qp)
