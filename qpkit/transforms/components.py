"""Independent parts of a QP: the connected components of the pattern of G and the rows.

A solver's error is relative to the largest numbers in its problem, so a part is only accurate if it is solved
apart from much larger ones. Components of similar magnitude stay together, which bounds the number of parts.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpkit.hessians.explicit import Explicit
from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.types import Floats, Indices, as_matrix
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.divergence import label_components
from qpkit.problem import QP
from qpkit.solution import Farkas, Status

_BITS_PER_CLASS = 8  # components whose magnitudes differ by less than about 2**8 share a part


class Part(NamedTuple):
    """`problem` is the original QP restricted to these variables and rows of [A; C]."""

    problem: QP
    variables: Indices
    rows: Indices


def split_problem(qp: QP) -> list[Part]:
    """The parts of a one-sided `qp`, or an empty list if it does not separate by magnitude."""
    g, rows, rhs, _, lb, ub, _ = qp.linear
    hessian = qp.hessian
    if not isinstance(hessian, Explicit | LowRank):
        return []
    variable_labels, row_labels = label_components(qp)
    if (variable_labels == variable_labels[0]).all():
        return []
    count = 1 + int(max(variable_labels.max(), row_labels.max(initial=0)))
    M = sparse.csr_array(as_matrix(rows))
    distances = np.concatenate((lb, ub, rhs / abs(M).max(axis=1).toarray() if len(rhs) else rhs))
    classes = np.column_stack(
        [
            _classify_magnitudes(
                distances, np.concatenate((variable_labels, variable_labels, row_labels)), count
            ),
            _classify_magnitudes(g, variable_labels, count),
            _classify_magnitudes(hessian.diagonal(), variable_labels, count),
        ]
    )
    part_of = np.unique(classes, axis=0, return_inverse=True)[1]
    part_of_variable, part_of_row = part_of[variable_labels], part_of[row_labels]
    part_of_row[~np.isin(part_of_row, part_of_variable)] = part_of_variable[0]  # rows of zeros
    part_indices = np.unique(part_of_variable)
    if len(part_indices) == 1:
        return []
    return [
        _extract_part(qp, np.flatnonzero(part_of_variable == k), np.flatnonzero(part_of_row == k))
        for k in part_indices
    ]


def _classify_magnitudes(values: Floats, labels: Indices, count: int) -> Floats:
    """For each component, the rounded mean exponent of its finite nonzero `values`."""
    usable = np.isfinite(values) & (values != 0)
    totals = np.bincount(labels[usable], np.log2(np.abs(values[usable])), count)
    return np.round(totals / np.maximum(np.bincount(labels[usable], minlength=count), 1) / _BITS_PER_CLASS)


def _extract_part(qp: QP, variables: Indices, rows: Indices) -> Part:
    g, all_rows, rhs, m, lb, ub, _ = qp.linear
    hessian = qp.hessian
    G: Any = (
        as_matrix(hessian.rows)[variables][:, variables]
        if isinstance(hessian, Explicit)
        else hessian.view(variables)
    )
    M = as_matrix(all_rows)[rows][:, variables]
    split = int(rows.searchsorted(m))
    constraints = M[:split], rhs[rows[:split]], M[split:], rhs[rows[split:]]
    return Part(QP(G, g[variables], *constraints, lb=lb[variables], ub=ub[variables]), variables, rows)


def join_candidates(qp: QP, parts: list[Part], candidates: list[Candidate]) -> Candidate:
    """The candidate for `qp` that the candidates for its `parts` imply."""
    m = qp.inequalities
    x, lam_lb, lam_ub, ray = np.zeros((4, qp.n))
    z = np.zeros(qp.rows.shape[0])
    for (_, variables, rows), candidate in zip(parts, candidates):
        certificate = candidate.certificate
        if isinstance(certificate, Farkas):
            z[:] = 0.0
            z[rows] = np.append(certificate.lam, certificate.mu)
            return Candidate(Status.infeasible, certificate=Farkas(z[:m], z[m:], 0 * x, 0 * x))
        if certificate is not None and not ray.any():
            ray[variables] = certificate
        if candidate.x is not None:
            x[variables] = candidate.x
        if candidate.lam is not None and candidate.mu is not None:
            z[rows] = np.append(candidate.lam, candidate.mu)
            lam_lb[variables], lam_ub[variables] = candidate.lam_lb, candidate.lam_ub
    if ray.any():
        return Candidate(Status.unbounded, x, certificate=ray)
    return Candidate(Status.inaccurate, x, z[:m], z[m:], lam_lb, lam_ub)
