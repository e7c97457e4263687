"""Soft constraints: slack variables that let rows be violated at an L1 or a squared penalty."""

from typing import Any

import numpy as np
from scipy import sparse

from qpkit.hessians.base import Hessian
from qpkit.hessians.explicit import Dense, Explicit
from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.types import Floats, Indices, as_matrix
from qpkit.problem import QP, Names
from qpkit.solution import Farkas, Solution

# A dense matrix stays dense if padding leaves it this small, or multiplies its size by no more than this.
_MAX_SMALL_ENTRIES = 40_000
_MAX_DENSE_GROWTH = 4


def _is_padding_cheap(entry_count: int, padded_entry_count: int) -> bool:
    return padded_entry_count <= max(_MAX_SMALL_ENTRIES, _MAX_DENSE_GROWTH * entry_count)


def _append_diagonal(hessian: Hessian, diagonal: Floats) -> Any:
    """Return the block diagonal matrix of `hessian` and diag(`diagonal`), with the structure of `hessian`."""
    n, count = hessian.size, len(diagonal)
    if isinstance(hessian, Explicit):
        G = sparse.block_diag(
            [sparse.csr_array(as_matrix(hessian.rows)), sparse.diags_array(diagonal)], "csr"
        )
        G.eliminate_zeros()
        return G.toarray() if isinstance(hessian, Dense) and _is_padding_cheap(n**2, (n + count) ** 2) else G
    if isinstance(hessian, LowRank):
        F, padding = as_matrix(hessian.factor), sparse.csr_array((count, hessian.rank))
        F = sparse.vstack([F, padding]) if sparse.issparse(F) else np.vstack([F, padding.toarray()])
        return LowRank(F, np.append(hessian.shift, diagonal))
    # Each slack repeats variable 0 with a sign of zero, so that only its shift remains.
    indices, signs = np.pad(np.arange(n), (0, count)), np.pad(np.ones(n), (0, count))
    return hessian.view(indices, signs, np.pad(diagonal, (n, 0)))


class SlackForm:
    """`problem` is `qp` in the variables (x, s), with a penalty on s for each row of finite weight.

    `weights` and `row_units` have an entry for each row of [A; C]. A squared penalty adds one free slack to a
    row. An L1 penalty adds a nonnegative slack for each finite side: first all those of lower sides. A slack
    enters its row with the coefficient `row_units`. The rows keep their indices, except that one row cannot
    violate both of its sides: where b > b_upper, the upper side becomes a further row at the end of A.
    """

    def __init__(self, qp: QP, weights: Floats, *, squared: bool, row_units: Floats | None = None) -> None:
        m, row_count = qp.inequalities, len(weights)
        self._qp = qp
        self._crossed = crossed = np.flatnonzero((qp.b > qp.b_upper) & (weights[:m] < np.inf))
        source_rows = np.concatenate((np.arange(m), crossed, np.arange(m, row_count)))
        lower = np.concatenate((qp.b, np.full(len(crossed), -np.inf), qp.d))
        upper = np.append(qp.b_upper, qp.d)[source_rows]
        upper[crossed] = np.inf
        m += len(crossed)
        weights = weights[source_rows]
        # An inequality of weight zero is removed, since its slack would make the set of minimisers unbounded.
        is_removed = (weights == 0) & (source_rows < qp.inequalities)
        lower[is_removed], upper[is_removed] = -np.inf, np.inf
        self._removed_rows = source_rows[is_removed]

        is_free = squared | (weights == 0)
        has_lower, has_upper = (np.isfinite(side) & (weights < np.inf) for side in (lower, upper))
        raised_rows = np.flatnonzero(has_lower | (has_upper & is_free))
        slack_rows = np.append(raised_rows, np.flatnonzero(has_upper & ~is_free))
        count = len(slack_rows)
        signs = np.where(np.arange(count) < len(raised_rows), 1.0, -1.0)
        self._slack_sources = source_rows[slack_rows]
        coefficients = signs if row_units is None else signs * row_units[self._slack_sources]
        self._coefficients = coefficients
        slack_columns = sparse.csr_array((coefficients, (slack_rows, np.arange(count))), (len(lower), count))

        penalties, zeros = weights[slack_rows], np.zeros(count)
        G = _append_diagonal(qp.hessian, penalties if squared else zeros)
        M = sparse.hstack([sparse.csr_array(as_matrix(qp.rows))[source_rows], slack_columns], format="csr")
        is_dense = isinstance(G, np.ndarray) and isinstance(qp.rows, np.ndarray)
        if is_dense and _is_padding_cheap(row_count * qp.n, M.shape[0] * M.shape[1]):
            M = M.toarray()
        self.problem = QP(
            G,
            np.append(qp.g, zeros if squared else penalties),
            *(M[:m], lower[:m], M[m:], lower[m:]),
            lb=np.append(qp.lb, np.where(is_free[slack_rows], -np.inf, 0.0)),
            ub=np.append(qp.ub, np.full(count, np.inf)),
            b_upper=upper[:m],
            constant=qp.constant,
            names=qp.names and self._extend_names(qp.names, slack_rows),
        )

    def _extend_names(self, names: Names, slack_rows: Indices) -> Names:
        inequalities = [*(names.inequalities or (f"A[{i}]" for i in range(self._qp.inequalities)))]
        inequalities += [f"{inequalities[i]}.upper" for i in self._crossed]
        rows = [*inequalities, *(names.equalities or (f"C[{i}]" for i in range(self._qp.equalities)))]
        suffixes = np.where(self._coefficients > 0, "slack", "surplus")
        slacks = [f"{rows[i]}.{suffix}" for i, suffix in zip(slack_rows, suffixes)]
        return names._replace(
            variables=names.variables and (*names.variables, *slacks),
            inequalities=names.inequalities and inequalities,
        )

    def restore_multipliers(self, multipliers: Solution | Farkas) -> tuple[Floats, ...]:
        """Return lam, mu, lam_lb, lam_ub and lam_upper for the original constraints, as new arrays."""
        n, m = self._qp.n, self._qp.inequalities
        lam_upper = multipliers.lam_upper[:m].copy()
        lam_upper[self._crossed] = multipliers.lam_upper[m:]
        others = multipliers.lam[:m], multipliers.mu, multipliers.lam_lb[:n], multipliers.lam_ub[:n]
        return *map(np.copy, others), lam_upper

    def compute_violations(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """Return b - Ax, d - Cx and Ax - b_upper where they are violations, for `point` = (x, s).

        They are read from the slacks, so they are also right after an update of the right-hand sides.
        """
        qp, m, removed = self._qp, self._qp.inequalities, self._removed_rows
        shifts = self._coefficients * point[qp.n :]
        below, above = (
            np.bincount(self._slack_sources, np.maximum(sign * shifts, 0.0), qp.rows.shape[0]).astype(
                np.float64
            )
            for sign in (1.0, -1.0)
        )
        if len(removed):
            row_values = as_matrix(qp.rows)[removed] @ point[: qp.n]
            below[removed] = np.maximum(qp.b[removed] - row_values, 0.0)
            above[removed] = np.maximum(row_values - qp.b_upper[removed], 0.0)
        return below[:m] * np.isfinite(qp.b), below[m:] - above[m:], above[:m] * np.isfinite(qp.b_upper)
