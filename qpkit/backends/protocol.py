"""The interface that every backend implements."""

from typing import Protocol, runtime_checkable

from qpkit.optimality.candidate import Candidate
from qpkit.optimality.settings import Settings
from qpkit.problem import QP


@runtime_checkable
class Backend(Protocol):
    """A method for solving QPs. Any object with these three members can be given to `solve`.

    It receives each two-sided row as two one-sided rows, unless it sets `supports_two_sided_rows` to True.
    """

    name: str

    def refusal(self, qp: QP) -> str | None:
        """Why this backend cannot take `qp`, or None if it can."""

    def solve(self, qp: QP, settings: Settings) -> Candidate:
        """Its best result. It must not modify `qp`, or keep an array that it returns."""
