"""The textbook SVMs as QPs, to inspect, modify and solve with any backend.

Each function returns a formulation. Its `qp` is a `qpkit.QP`, and its ``recover(solution)`` returns a
`Model`.
"""

from svm.problems.dual import Dual, Model
from svm.problems.formulations import (
    hard_margin,
    nu_margin,
    nu_regression,
    one_class,
    regression,
    soft_margin,
)
from svm.problems.primal import Primal

__all__ = [
    "Dual",
    "Model",
    "Primal",
    "hard_margin",
    "nu_margin",
    "nu_regression",
    "one_class",
    "regression",
    "soft_margin",
]
