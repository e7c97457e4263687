"""One run of the backend, without recovery, on ill-conditioned, degenerate and infeasible problems."""

import numpy as np
import pytest

import qpkit
from qpkit.backends.interior_point import InteriorPoint
from qpkit.optimality.settings import Settings
from qpkit.optimality.verification import verify_candidate
from tests.qpkit.backends.interior_point.helpers import assert_certificate, assert_kkt, solve
from tests.support.applications import FAMILIES, finance, get_family_name, signals, statistics
from tests.support.data import DATA, needs_data


def run_once(qp):
    return verify_candidate(qp, InteriorPoint().solve(qp, Settings()))


@pytest.mark.parametrize(
    "build", [build for build in FAMILIES if build is not finance.build_minimum_variance], ids=get_family_name
)
def test_application_families(build):
    qp = qpkit.QP(**build(FAMILIES[build][0]))
    solution = run_once(qp)
    assert solution.status == "optimal"
    assert_kkt(qp, solution)


@pytest.mark.parametrize(
    ("build", "size"),
    [
        (signals.build_quadratic_trend_filter, 5000),
        (signals.build_linear_trend_filter, 20_000),
        (statistics.build_tall_least_squares, 30_200),
    ],
)
def test_regularisation_does_not_delay_ill_conditioned_problems(build, size):
    qp = qpkit.QP(**build(size))
    solution = run_once(qp)
    assert solution.status == "optimal"
    assert solution.iterations <= 50
    assert_kkt(qp, solution)


def test_optimum_of_zero_ends_the_run():
    solution = run_once(qpkit.QP(**finance.build_minimum_variance(300)))
    assert solution.status == "optimal"
    assert solution.iterations <= 12
    assert abs(solution.objective) < 1e-18 and solution.x.min() >= 0
    assert solution.x.sum() == pytest.approx(1, abs=1e-12)


@needs_data
@pytest.mark.parametrize("name", ["box1", "ex72a", "klein2", "pang", "pilot4i", "refinery", "woodinfe"])
def test_run_finds_the_certificate_of_an_infeasible_lp(name):
    qp = qpkit.read_qps(DATA / "lp" / "infeasible" / f"{name}.mps.gz")
    assert_certificate(qp, run_once(qp), "infeasible")


@needs_data
def test_flux_model_with_distant_bounds():
    qp = qpkit.read_qps(DATA / "lp" / "iAF1260.mps.gz")
    solution = solve(qp)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(-0.7367, abs=1e-5)
    assert np.abs(qp.C @ solution.x - qp.d).max() < 1e-7


@needs_data
def test_unstable_control_problem_ends_within_the_budget():
    solution = run_once(qpkit.read_qps(DATA / "reported" / "unstable_mpc_seed8.qps.gz"))
    assert solution.status in ("optimal", "inaccurate")
    assert solution.iterations <= 100
