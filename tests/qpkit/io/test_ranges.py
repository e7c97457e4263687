"""Two-sided rows in files."""

import numpy as np
import pytest
from scipy.io import savemat

import qpkit
from tests.support.qps_samples import ALL_SECTIONS, assert_problems_equal

INF = np.inf


def build_two_sided_problem(max_exponent):
    rng = np.random.default_rng(0)
    bounds = np.sort(rng.normal(size=(300, 2)) * 10.0 ** rng.integers(-max_exponent, max_exponent, (300, 2)))
    bounds[:4] = [[-INF, 2], [1, INF], [0, 5], [-7, 0]]
    return qpkit.QP(np.eye(2), [1, 2], rng.normal(size=(300, 2)), bounds[:, 0], b_upper=bounds[:, 1])


@pytest.mark.parametrize("max_exponent", [1, 9, 40])
def test_ranges_round_trip_exactly(tmp_path, max_exponent):
    qp = build_two_sided_problem(max_exponent)
    qpkit.write_qps(qp, tmp_path / "p.qps")
    restored = qpkit.read_qps(tmp_path / "p.qps", two_sided=True)
    assert_problems_equal(restored, qp)
    np.testing.assert_array_equal(restored.b_upper, qp.b_upper)
    doubled = qpkit.read_qps(tmp_path / "p.qps")
    assert (doubled.inequalities, doubled.is_two_sided) == (598, False)


def test_highs_reads_the_ranges(tmp_path):
    highs = pytest.importorskip("highspy").Highs()
    highs.silent()
    qp = build_two_sided_problem(2)
    qpkit.write_qps(qp, tmp_path / "p.mps")
    assert highs.readModel(str(tmp_path / "p.mps")).name == "kOk"
    np.testing.assert_allclose(highs.getLp().row_lower_, qp.b, rtol=1e-15)
    np.testing.assert_allclose(highs.getLp().row_upper_, qp.b_upper, rtol=1e-15)


def test_crossed_and_equal_sides_keep_their_meaning(tmp_path):
    qpkit.write_qps(qpkit.QP(None, [1], [[2], [5]], [3, 4], b_upper=[1, 4]), tmp_path / "p.qps")
    assert_problems_equal(
        qpkit.read_qps(tmp_path / "p.qps"), qpkit.QP(None, [1], [[2], [-2]], [3, -1], [5], [4])
    )


def test_readers_keep_each_row_once_on_request(tmp_path):
    (tmp_path / "p.qps").write_text(ALL_SECTIONS)
    qp = qpkit.read_qps(tmp_path / "p.qps", two_sided=True)
    assert (qp.b.tolist(), qp.b_upper.tolist()) == ([1, -INF, 3], [3, 2, 4])
    assert qp.names.inequalities == ("g", "l", "wide") and qp.A.toarray().tolist() == np.eye(3).tolist()
    savemat(
        tmp_path / "p.mat",
        {"P": 1, "q": 1, "A": [[2], [3]], "l": [1, -1e20], "u": [4, 5]},
        do_compression=True,
    )
    qp = qpkit.read_mat(tmp_path / "p.mat", two_sided=True)
    assert (qp.b.tolist(), qp.b_upper.tolist()) == ([1, -INF], [4, 5])
