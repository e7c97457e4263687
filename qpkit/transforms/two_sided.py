"""Two-sided rows as pairs of one-sided rows, for the methods that only have Ax >= b."""

import dataclasses
from collections.abc import Callable

import numpy as np

from qpkit.linalg.selection import copy_scaled_rows
from qpkit.linalg.types import Floats, as_matrix, slice_rows
from qpkit.optimality.candidate import Candidate
from qpkit.problem import QP
from qpkit.solution import Farkas
from qpkit.validation.arrays import stack_rows


class OneSidedForm:
    """`problem` has the rows of A, and then -a'x >= -b_upper for each finite upper side of `qp`."""

    def __init__(self, qp: QP) -> None:
        _, rows, rhs, m, _, _, rhs_upper = qp.linear
        self._inequalities = m
        self._upper_rows = np.flatnonzero(rhs_upper < np.inf)
        negated = copy_scaled_rows(rows, self._upper_rows, np.full(len(self._upper_rows), -1.0))
        self.problem = qp.replace(
            A=as_matrix(stack_rows(slice_rows(rows, 0, m), negated)),
            b=np.append(rhs[:m], -rhs_upper[self._upper_rows]),
            b_upper=None,
        )

    def split_multipliers(self, lam: Floats) -> Floats:
        """The multipliers of the rows of `problem`, from the signed ones of the original rows."""
        return np.maximum(np.append(lam, -lam[self._upper_rows]), 0.0)

    def merge_multipliers(self, lam: Floats) -> Floats:
        """The inverse of `split_multipliers`."""
        signed = np.array(lam[: self._inequalities], dtype=np.float64)
        signed[self._upper_rows] -= lam[self._inequalities :]
        return signed

    def split_candidate(self, candidate: Candidate) -> Candidate:
        """A candidate for the original problem as one for `problem`."""
        return _map_row_multipliers(candidate, self.split_multipliers)

    def merge_candidate(self, candidate: Candidate) -> Candidate:
        """A candidate for `problem` as one for the original problem."""
        return _map_row_multipliers(candidate, self.merge_multipliers)


def _map_row_multipliers(candidate: Candidate, convert: Callable[[Floats], Floats]) -> Candidate:
    certificate = candidate.certificate
    if isinstance(certificate, Farkas) and certificate.lam is not None:
        certificate = Farkas(convert(certificate.lam - certificate.lam_upper), *certificate[1:])
    lam = None if candidate.lam is None else convert(candidate.lam)
    return dataclasses.replace(candidate, lam=lam, certificate=certificate)
