import csv
import gzip
import shutil

import highspy
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import qpkit
from tests.support import planted
from tests.support.data import DATA, needs_data
from tests.support.qps_samples import assert_problems_equal, get_dense_arrays

INF = np.inf


QPS_FILES = sorted(path.name for path in (DATA / "qps").glob("*"))


def write_and_read(qp, path):
    qpkit.write_qps(qp, path)
    return qpkit.read_qps(path)


def read_with_highs(path):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    assert highs.readModel(str(path)) != highspy.HighsStatus.kError
    return highs


def solve_with_highs(path):
    highs = read_with_highs(path)
    highs.setOptionValue("time_limit", 20.0)
    highs.run()
    assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return highs.getObjectiveValue()


def get_published_optimum(name):
    if name.endswith(".mps"):
        return -5.25 if name.startswith("qjh") else -6.0
    with open(DATA / "maros-meszaros" / "optima.csv") as file:
        return float(dict(csv.reader(file))[name.removesuffix(".QPS")])


@pytest.mark.parametrize("hessian", ["dense", "sparse", "diagonal", "low_rank", "implicit"])
@pytest.mark.parametrize("sparse", [False, True])
def test_round_trip_is_exact(tmp_path, hessian, sparse):
    problem = planted.generate_optimal(1, n=12, inequalities=9, equalities=3, hessian=hessian, sparse=sparse)
    qp = problem.qp.replace(constant=np.pi)
    G = get_dense_arrays(qp)["G"]
    restored = write_and_read(qp, tmp_path / "p.mps")
    np.testing.assert_allclose(restored.G.toarray(), G, rtol=0, atol=1e-12 * (hessian == "low_rank"))
    assert_problems_equal(restored, qp.replace(G=restored.G))
    assert solve_with_highs(tmp_path / "p.mps") == pytest.approx(qp.objective(problem.x), rel=1e-6)


@pytest.mark.parametrize("large", [1e19, 1e20, 1e300])
def test_round_trip_of_extreme_values(tmp_path, large):
    lb, ub = [-INF, -INF, 0, 0, 2, 5e-324, -large, 0], [INF, -1, -1, 0, 2, INF, large, INF]
    A = np.zeros((3, 8))
    A[1, 2] = A[2, 3] = 1e25
    qp = qpkit.QP(None, np.zeros(8), A, [0, -INF, large], lb=lb, ub=ub, constant=1e30)
    assert_problems_equal(write_and_read(qp, tmp_path / "p.qps"), qp)


def test_names_are_sanitised(tmp_path):
    names = qpkit.Names("my plan", ["é", "a b", "a_b", "name", "*x", ""], ["OBJ", "RHS"], ["OBJ"])
    qp = qpkit.QP(np.eye(6), np.ones(6), np.eye(6)[:2], [1, 2], np.ones(6), 4, names=names)
    restored = write_and_read(qp, tmp_path / "p.mps")
    assert_problems_equal(restored, qp)
    assert restored.names == (
        "my plan",
        ("é", "a_b", "a_b_2", "_name", "*x", "_"),
        ("OBJ", "RHS"),
        ("OBJ_2",),
    )
    assert solve_with_highs(tmp_path / "p.mps") == pytest.approx(6.625, rel=1e-6)


def test_sparse_low_rank_factor_is_not_densified(tmp_path):
    F = scipy.sparse.eye_array(200_000, 2, format="csr") + scipy.sparse.eye_array(200_000, 2, k=-1)
    G = write_and_read(qpkit.QP(qpkit.LowRank(F), np.zeros(200_000), lb=0), tmp_path / "p.qps").G
    assert G.nnz == 7 and G[:3, :3].toarray().tolist() == [[1, 1, 0], [1, 2, 1], [0, 1, 1]]


def test_gz_suffix_selects_gzip(tmp_path):
    qp = qpkit.QP([[1]], [2])
    assert_problems_equal(write_and_read(qp, tmp_path / "p.qps.gz"), qp)
    assert gzip.decompress((tmp_path / "p.qps.gz").read_bytes()).endswith(b"ENDATA\n")


def test_failed_write_preserves_the_existing_file(tmp_path):
    class InterruptingHessian(qpkit.Hessian):
        size = 1

        def diagonal(self):
            return np.ones(1)

        def block(self, rows, columns):
            raise KeyboardInterrupt

    (tmp_path / "p.qps").write_text("old")
    qp = qpkit.QP(InterruptingHessian(), [1])
    with pytest.raises(KeyboardInterrupt):
        qpkit.write_qps(qp, tmp_path / "p.qps")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(FileNotFoundError, match=r"absent.p\.qps"):
        qpkit.write_qps(qp, tmp_path / "absent" / "p.qps")


@needs_data
@pytest.mark.parametrize("name", QPS_FILES)
def test_published_optimum_before_and_after_round_trip(tmp_path, name):
    qp = qpkit.read_qps(DATA / "qps" / name)
    restored = write_and_read(qp, tmp_path / "p.mps")
    assert_problems_equal(restored, qp)
    optimum = pytest.approx(get_published_optimum(name), rel=1e-6, abs=1e-5 if name == "HS268.QPS" else 1e-9)
    for solution in map(qpkit.solve, (qp, restored)):
        assert solution.status == "optimal" and solution.objective == optimum


@needs_data
@pytest.mark.parametrize("name", QPS_FILES)
def test_highs_reads_written_files(tmp_path, name):
    qpkit.write_qps(qpkit.read_qps(DATA / "qps" / name), tmp_path / "p.mps")
    optimum = get_published_optimum(name)
    if name == "QBORE3D.QPS":  # HiGHS returns a suboptimal objective for the original file too
        optimum = solve_with_highs(shutil.copyfile(DATA / "qps" / name, tmp_path / "original.mps"))
    assert solve_with_highs(tmp_path / "p.mps") == pytest.approx(optimum, rel=1e-6, abs=1e-5)
