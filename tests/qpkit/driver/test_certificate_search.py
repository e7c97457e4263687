import numpy as np
import pytest
from numpy.testing import assert_allclose

import qpkit
from qpkit.driver.certificate_search import recover_candidate
from qpkit.optimality.certificates import verify_farkas, verify_ray
from qpkit.optimality.settings import Settings
from qpkit.optimality.verification import verify_candidate
from qpkit.refinement.certificates import refine_farkas, refine_ray
from qpkit.transforms.auxiliary import build_elastic_problem
from tests.support import planted

Status = qpkit.Status
every_hessian = pytest.mark.parametrize("hessian", planted.HESSIANS)


def recover_from_status(qp, status):
    return verify_candidate(qp, recover_candidate(qp, qpkit.Candidate(status), qpkit.solve, Settings()))


def perturb(values, rng):
    return values + 1e-6 * rng.standard_normal(len(values))


@every_hessian
@pytest.mark.parametrize(
    "generate", [planted.generate_optimal, planted.generate_infeasible, planted.generate_unbounded]
)
def test_recovery_needs_no_starting_point(generate, hessian):
    expected = generate(0, hessian=hessian, rank=6, dependent=True)
    expected.check(recover_from_status(expected.qp, Status.inaccurate))


@every_hessian
@pytest.mark.parametrize("reported_status", [Status.infeasible, Status.unbounded])
@pytest.mark.parametrize("generate", [planted.generate_infeasible, planted.generate_unbounded])
def test_a_status_without_a_certificate_gets_the_right_certificate(generate, reported_status, hessian):
    expected = generate(1, hessian=hessian, row_units=1e4)
    expected.check(recover_from_status(expected.qp, reported_status))


@pytest.mark.parametrize("reported_status", [Status.infeasible, Status.unbounded])
def test_a_wrong_status_gets_no_certificate(reported_status):
    assert recover_from_status(planted.generate_optimal(0, rank=4).qp, reported_status).status == "inaccurate"


def test_the_elastic_problems_multipliers_are_a_certificate():
    qp = planted.generate_infeasible(0).qp
    solution = qpkit.solve(build_elastic_problem(qp, np.ones(qp.inequalities + qp.equalities)))
    assert refine_farkas(qp, qpkit.Farkas(solution.lam, solution.mu, None, None), np.inf)


@pytest.mark.parametrize("seed", range(4))
def test_approximate_certificates_are_refined(seed):
    rng, qp = np.random.default_rng(seed), planted.generate_infeasible(seed).qp
    exact = qpkit.solve(qp).certificate
    estimate = qpkit.Farkas(*(perturb(part, rng) for part in exact))
    assert verify_farkas(qp, estimate) is None
    assert_allclose(refine_farkas(qp, estimate, np.inf).lam, exact.lam, atol=1e-4)

    qp = planted.generate_unbounded(seed).qp
    exact = qpkit.solve(qp).certificate
    estimate = perturb(exact, rng)
    assert verify_ray(qp, estimate) is None
    ray = refine_ray(qp, estimate, np.inf)  # one of many
    assert_allclose(np.append(qp.G @ ray, qp.C @ ray), 0, atol=1e-11)
    assert (qp.A @ ray).min() > -1e-11 and qp.g @ ray < 0.9 * qp.g @ exact < 0


@pytest.mark.parametrize("seed", range(4))
def test_a_dense_ray_is_found_in_few_iterations(seed):
    qp = planted.generate_unbounded(seed, n=80).qp
    solution = qpkit.solve(qp)
    assert solution.status == "unbounded" and solution.iterations < 60
    ray = solution.certificate
    assert np.abs(qp.G @ ray).max() < 1e-9 and (qp.A @ ray).min() > -1e-9 and qp.g @ ray < 0
