import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import qpkit
from qpkit.optimality.tolerance import Tolerance
from qpkit.optimality.verification import verify_candidate
from tests.qpkit.diagnosis.problems import FEASIBLE_QP, INFEASIBLE_QP
from tests.support import planted, two_sided_problems


def generate_perturbation(value, rng):
    """Return a random perturbation with the shape and sparsity pattern of `value`."""
    if not sparse.issparse(value):
        return rng.standard_normal(value.shape)
    return sparse.csr_array((rng.standard_normal(value.nnz), value.indices, value.indptr), value.shape)


@pytest.mark.parametrize("hessian", planted.HESSIANS)
def test_derivatives_match_finite_differences(hessian):
    rng = np.random.default_rng(0)
    step = 1e-5
    qp = planted.generate_optimal(1, hessian=hessian, row_units=3, variable_units=3, objective_unit=5).qp
    cotangents = [rng.standard_normal(size) for size in (qp.n, qp.inequalities, qp.equalities)]
    gradients = qpkit.derivatives(qp, qpkit.solve(qp), *cotangents)

    def compute_loss(**arguments):
        solution = qpkit.solve(qp.replace(**arguments), "active_set")
        return sum(map(np.dot, cotangents, (solution.x, solution.lam, solution.mu), strict=True))

    for name in ("G", "g", "A", "b", "C", "d", "lb", "ub"):
        value = getattr(qp, name)
        value = value.toarray() if isinstance(value, qpkit.Hessian) else value
        perturbation = generate_perturbation(value, rng)
        perturbation = perturbation + perturbation.T if name == "G" else perturbation
        central_difference = (
            compute_loss(**{name: value + step * perturbation})
            - compute_loss(**{name: value - step * perturbation})
        ) / (2 * step)
        assert sparse.issparse(getattr(gradients, name)) == sparse.issparse(value)
        assert (getattr(gradients, name) * perturbation).sum() == pytest.approx(
            central_difference, rel=1e-5, abs=1e-6
        ), name


def test_derivatives_of_a_low_rank_factor():
    qp = planted.generate_optimal(2, hessian="low_rank").qp
    gradients = qpkit.derivatives(qp, qpkit.solve(qp), np.arange(qp.n))
    assert_allclose(gradients.F, 2 * gradients.G @ qp.G.factor, atol=1e-10)
    assert_allclose(gradients.diagonal, gradients.G.diagonal())


def test_dependent_rows_get_minimum_norm_gradients():
    qp = qpkit.QP(np.eye(2), [0, 0], C=[[1, 1], [1, 1]], d=[1, 1])
    gradients = qpkit.derivatives(qp, qpkit.solve(qp), [1, 0])
    assert_allclose(gradients.d, [0.25, 0.25], rtol=1e-4)
    assert_allclose(gradients.g, [-0.5, 0.5])


def test_undefined_derivatives_raise():
    singular_qp = qpkit.QP(np.diag([1.0, 0]), [-1, 0])
    assert_allclose(qpkit.derivatives(singular_qp, qpkit.solve(singular_qp), [1, 0]).g, [-1, 0], atol=1e-8)
    with pytest.raises(ValueError, match="not unique"):
        qpkit.derivatives(singular_qp, qpkit.solve(singular_qp), [0, 1])
    with pytest.raises(ValueError, match="infeasible"):
        qpkit.derivatives(INFEASIBLE_QP, qpkit.solve(INFEASIBLE_QP), [1, 0, 0])
    with pytest.raises(ValueError, match="dx must have length 2"):
        qpkit.derivatives(FEASIBLE_QP, qpkit.solve(FEASIBLE_QP), [1, 0, 0])


@pytest.mark.parametrize("hessian", ["dense", "sparse"])
@pytest.mark.parametrize("backend", ["active_set", "interior_point"])
def test_derivatives_of_two_sided_rows_match_finite_differences(backend, hessian):
    rng = np.random.default_rng(0)
    qp = two_sided_problems.generate_optimal(hessian=hessian)[0]
    cotangents = [
        rng.standard_normal(size) for size in (qp.n, qp.inequalities, qp.equalities, qp.inequalities)
    ]
    gradients = qpkit.derivatives(qp, qpkit.solve(qp, backend), *cotangents)
    assert gradients.b_upper.any()
    for name in ("A", "b", "b_upper"):
        value = getattr(qp, name)
        perturbation = 1e-6 * generate_perturbation(value, rng)
        losses = []
        for sign in (1, -1):
            solution = qpkit.solve(qp.replace(**{name: value + sign * perturbation}), "active_set")
            parts = solution.x, solution.lam, solution.mu, solution.lam_upper
            losses.append(sum(map(np.dot, cotangents, parts, strict=True)))
        assert (getattr(gradients, name) * perturbation).sum() == pytest.approx(
            (losses[0] - losses[1]) / 2, rel=1e-4
        )


def test_small_multiplier_of_a_slack_row_does_not_make_it_active():
    qp = qpkit.QP(np.eye(2), [0, 0], np.eye(2), [1, -1])
    candidate = qpkit.Candidate(qpkit.Status.optimal, np.array([1 + 1e-9, 1e-9]), np.array([1, 1e-9]))
    solution = verify_candidate(qp, candidate, Tolerance(1e-6, 0.0))
    assert_allclose(qpkit.derivatives(qp, solution, [1, 1]).b, [1, 0])
