"""Decomposition with SMO subproblems, for QPs with bounds and with equalities that share no variable.

The modules, from the outermost loop inwards:

- `outer_loop`: the stopping test on float64 gradients of all variables.
- `chunking`: the variables of one pass of a large problem.
- `decomposition`: the iteration over working sets, with shrinking.
- `working_set`: working set selection.
- `subproblem`: sequential minimal optimisation (SMO) on one working set.

`standard_form` scales the problem, `newton` and `newton_schedule` accelerate ill-conditioned problems, and
`block_diagonal` with `block_loop` and `row_loop` is the fast path for many small independent problems.
"""

import numpy as np

from qpkit.backends.smo.block_diagonal import solve_block_diagonal
from qpkit.backends.smo.outer_loop import OuterLoop
from qpkit.backends.smo.standard_form import build_standard_form
from qpkit.errors import UnsupportedProblemError
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.settings import Settings
from qpkit.problem import QP


class Smo:
    """Sequential minimal optimisation. It reads G through blocks and products, and never forms it."""

    name = "smo"

    def refusal(self, qp: QP) -> str | None:
        if qp.inequalities:
            return "it has inequalities other than bounds"
        if qp.equalities > 1 and build_standard_form(qp.linear) is None:
            return "two of its equalities share a variable"
        return None

    def solve(self, qp: QP, settings: Settings) -> Candidate:
        if qp.inequalities or (form := build_standard_form(qp.linear)) is None:
            raise UnsupportedProblemError(self.refusal(qp))
        with np.errstate(all="ignore"):  # overflow ends the iteration, and verification rejects the result
            return solve_block_diagonal(qp, form, settings) or OuterLoop(qp, form, settings).solve()
