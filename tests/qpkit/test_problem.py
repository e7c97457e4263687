"""`QP`: validation, copies and residuals, and the verification of a custom backend's candidates."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import qpkit
from qpkit.optimality.verification import verify_candidate

INEQUALITIES_ONLY = {
    "G": [[2.0, 1.0], [1.0, 3.0]],
    "g": [-3.0, -5.0],
    "A": [[1.0, 2.0], [3.0, -1.0]],
    "b": [5.0, -4.0],
}
ALL_CONSTRAINTS = INEQUALITIES_ONLY | {"C": [[1.0, 1.0]], "d": [3.0], "lb": [0.0, 0.0], "ub": [9.0, 9.0]}


def build_arrays():
    return {key: np.array(part) for key, part in ALL_CONSTRAINTS.items()}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"G": np.eye(3)}, r"G must have shape \(2, 2\)"),
        ({"G": np.ones((2, 3))}, r"G must have shape \(2, 2\)"),
        ({"g": np.eye(2)}, "g must be a vector"),
        ({"g": np.empty(0)}, "g is empty"),
        ({"g": np.array([1j, 0])}, "g must be an array of real numbers"),
        ({"g": ["1", "2"]}, "g must be an array of real numbers"),
        ({"g": None}, "g must be an array of real numbers"),
        ({"A": [[1, 2], [3]]}, "A must be an array of real numbers"),
        ({"A": np.ones((2, 3))}, "A must have 2 columns"),
        ({"A": None}, "b is given without A"),
        ({"d": None}, "C is given without d"),
        ({"b": np.ones(3)}, "b must have length 2"),
        ({"lb": np.ones(3)}, "lb must have length 2"),
        ({"ub": np.empty(0)}, "ub must have length 2"),
        ({"b": np.ma.array([1.0, 2.0], mask=[0, 1])}, "b has masked entries"),
        ({"names": qpkit.Names(variables=["x"])}, "names has 1 variables"),
    ],
)
def test_invalid_argument_is_named_in_the_error(overrides, message):
    with pytest.raises(ValueError, match=message):
        qpkit.QP(**build_arrays() | overrides)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_problem_copies_its_arguments(convert):
    arguments = build_arrays() | {key: convert(ALL_CONSTRAINTS[key]) for key in "GAC"}
    qp = qpkit.QP(**arguments, constant=2)
    for part in arguments.values():
        (part.data if sparse.issparse(part) else part)[...] = np.nan
    qp = pickle.loads(pickle.dumps(qp))
    for name, values in ALL_CONSTRAINTS.items():
        part = getattr(qp, name)
        assert (part.toarray() if sparse.issparse(part) else part).tolist() == values
    with pytest.raises(ValueError, match="read-only"):
        qp.g[0] = 1
    assert [qp.objective([1, 2]), qpkit.solve(qp).objective] == pytest.approx([-2, -2])


def test_replace_changes_only_the_copy():
    qp = qpkit.QP(**INEQUALITIES_ONLY, names=qpkit.Names("example", ["x", "y"], ["first", "second"]))
    assert qpkit.solve(qp.replace(A=None)).x == pytest.approx([0.8, 1.4])
    assert qpkit.solve(qp.replace(C=[1, 0], d=0)).x == pytest.approx([0, 2.5])
    assert qp.replace(A=[1, 0], b=0).names == ("example", ("x", "y"), (), ())
    assert qp.replace(g=[0, 0]).hessian is qp.hessian
    assert qpkit.solve(qp).x == pytest.approx([1, 2])
    with pytest.raises(ValueError, match="no argument named q"):
        qp.replace(q=[0, 0])


def test_residuals_match_hand_computed_values():
    # Gx + g = (1, -1); slacks are (-1, 9), 0, (2, 1) and (7, 8).
    kkt = qpkit.kkt_residuals(
        qpkit.QP(**ALL_CONSTRAINTS | {"g": [-4, -6]}), [2, 1], [2, 0], [0.5], [0, 0], [0.25, 0]
    )
    assert kkt.primal == 1
    assert kkt.dual == 5.5  # of (1 - 2 - 0.5 + 0.25, -1 - 4 - 0.5)
    assert kkt.complementarity == 2
    assert kkt.gap == pytest.approx(abs(15 - 14 - 10 - 1.5 + 2.25))
    assert qpkit.kkt_residuals(qpkit.QP(np.eye(1), [0], [[1]], [-1]), [-1], [-1]).dual == 1
    assert qpkit.kkt_residuals(qpkit.QP(**INEQUALITIES_ONLY), [np.nan, 2], [1, 0]).primal == np.inf


class ConstantBackend:
    """A custom backend that always returns the same candidate."""

    name = "constant"

    def __init__(self, *args, **kwargs):
        self.candidate = qpkit.Candidate(*args, **kwargs)

    def refusal(self, qp):
        return "it supports no equalities" if qp.equalities else None

    def solve(self, qp, settings):
        return self.candidate


def test_custom_backend_is_verified_like_a_built_in_one():
    qp = qpkit.QP(**INEQUALITIES_ONLY)
    solution = qpkit.solve(qp, ConstantBackend("optimal", [1, 2], [1, 0]))
    assert (solution.status, solution.backend, solution.objective) == ("optimal", "constant", -4)
    assert str(solution).startswith("optimal (constant, 0 iterations)\n  objective  -4\n")
    inexact_backend = ConstantBackend("optimal", [1, 2 + 1e-5], [1, 0])
    assert qpkit.solve(qp, inexact_backend).status == "inaccurate"
    assert (
        qpkit.solve(qp, inexact_backend, tol=1e-3).status
        == qpkit.solve(qp, inexact_backend, rtol=1e-3).status
        == "optimal"
    )
    assert qpkit.solve(qp, inexact_backend, tol=1e-5, rtol=0).status == "inaccurate"
    with pytest.raises(qpkit.UnsupportedProblemError, match=r"no equalities.*active_set"):
        qpkit.solve(qpkit.QP(**ALL_CONSTRAINTS), inexact_backend)


@pytest.mark.parametrize("magnitude", [1e9, 1e14, 1e80])
def test_violation_is_detected_at_a_point_of_large_magnitude(magnitude):
    qp = qpkit.QP(None, [0, 0], [[1, -1], [-1, 1]], [1e-3, 0])
    assert qpkit.solve(qp, ConstantBackend("optimal", [magnitude, magnitude])).status == "inaccurate"


@pytest.mark.parametrize(
    "option",
    [
        {"tol": -1},
        {"rtol": np.nan},
        {"tol": 0},
        {"tol": [1]},
        {"max_iter": 1.5},
        {"time_limit": -1},
        {"backend": "fast"},
        {"warm_start": [1]},
    ],
)
def test_invalid_option_is_named_in_the_error(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        qpkit.solve(qpkit.QP(**INEQUALITIES_ONLY), **option)


@pytest.mark.parametrize(
    ("qp_arguments", "backend"),
    [
        (
            (np.eye(2), [0, 0], [[1, -1], [-1, 1]], [0, 0], [[1, 1]], [1]),
            ConstantBackend("infeasible", certificate=qpkit.Farkas([1e12, 1e12], [1], None, None)),
        ),
        (
            ([[1, -1, 0], [-1, 1, 0], [0, 0, 1]], [0, 0, -1]),
            ConstantBackend("unbounded", [0, 0, 0], certificate=[1, 1, 1e-15]),
        ),
        (
            (None, [0, 0, -1], [[-1, 1, -1], [1, -1, 0]], [-1, 0]),
            ConstantBackend("unbounded", [0, 0, 0], certificate=[1, 1, 1e-11]),
        ),
        (
            (np.eye(2), [0, 0], None, None, np.ones((2, 2)), [1, 1]),
            ConstantBackend("optimal", [0.50002, 0.49998], None, [1e10 + 0.5, -1e10]),
        ),
    ],
)
def test_candidate_that_relies_on_cancellation_fails_verification(qp_arguments, backend):
    assert verify_candidate(qpkit.QP(*qp_arguments), backend.candidate).status == "inaccurate"
