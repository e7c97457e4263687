"""`solve_batch`."""

import joblib
import pytest

import qpkit
from tests.support import planted
from tests.support.dense_problems import generate_box
from tests.support.small_problems import TWO_ROWS


def generate_mixed_problems():
    kinds = (
        planted.generate_optimal,
        planted.generate_optimal,
        planted.generate_infeasible,
        planted.generate_unbounded,
    )
    return [kinds[k % 4](k, n=5 + k % 3, hessian="dense" if k % 7 else "sparse") for k in range(60)]


@pytest.mark.parametrize(
    "options", [{}, {"n_jobs": 1}, {"backend": "interior_point"}, {"time_limit": 60}], ids=str
)
def test_a_batch_keeps_order_and_statuses(options):
    expected_results = generate_mixed_problems()
    solutions = qpkit.solve_batch((expected.qp for expected in expected_results), **options)
    assert len(solutions) == len(expected_results)
    for expected, solution in zip(expected_results, solutions):
        expected.check(solution)


def test_a_batch_gives_what_solve_does():
    problems = [qpkit.QP(**generate_box(30, seed), constant=seed) for seed in range(200)]
    for qp, solution in zip(problems, qpkit.solve_batch(problems)):
        assert solution.objective == pytest.approx(qpkit.solve(qp).objective, abs=1e-12)
    assert qpkit.solve_batch([]) == []
    with pytest.raises(TypeError, match="not dict"):
        qpkit.solve_batch([TWO_ROWS])


def test_a_batch_spreads_over_a_dask_cluster():
    from dask.distributed import Client, LocalCluster, get_task_stream

    expected_results = [planted.generate_optimal(k, n=5 + k % 8) for k in range(32)]
    qpkit.solve_batch([expected_results[0].qp])  # compile once, not in each worker
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
        get_task_stream() as stream,
        joblib.parallel_config(backend="dask"),
    ):
        solutions = qpkit.solve_batch([expected.qp for expected in expected_results])
    assert len({task["worker"] for task in stream.data}) == 2
    for expected, solution in zip(expected_results, solutions, strict=True):
        expected.check(solution)
