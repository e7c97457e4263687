import numpy as np
import pytest
import scipy.io
import scipy.sparse

import qpkit
from tests.support.qps_samples import assert_problems_equal

INF = np.inf


def test_read_mat(tmp_path):
    A = scipy.sparse.csc_array([[1, 2], [3, 4], [5, 6], [1, 0], [0, 1]])
    l, u = [1, -9.999999999999998e19, 3, 0, -1e20], [1e20, 2, 3, 1e20, 9]
    arrays = {"P": scipy.sparse.eye(2).tocsc(), "q": np.uint8([1, 2]), "r": 5, "A": A, "l": l, "u": u}
    scipy.io.savemat(tmp_path / "p.mat", arrays, oned_as="column")
    constraints = [[1, 2], [-3, -4]], [1, -2], [[5, 6]], [3]
    expected = qpkit.QP(np.eye(2), [1, 2], *constraints, lb=[0, -INF], ub=[INF, 9], constant=5)
    assert_problems_equal(qpkit.read_mat(tmp_path / "p.mat"), expected)

    scipy.io.savemat(tmp_path / "p.mat", arrays | {"A": A[:3], "l": l[:3], "u": u[:3]})
    assert_problems_equal(qpkit.read_mat(tmp_path / "p.mat"), expected.replace(lb=None, ub=None))
    for invalid_arrays, cause in (
        (arrays | {"l": l[:3]}, "l must have length 5"),
        ({"P": 1}, "missing: q, A, l, u"),
    ):
        scipy.io.savemat(tmp_path / "p.mat", invalid_arrays)
        with pytest.raises(qpkit.FormatError, match=cause):
            qpkit.read_mat(tmp_path / "p.mat")
    (tmp_path / "p.mat").write_text("NAME")
    with pytest.raises(qpkit.FormatError, match="MATLAB"):
        qpkit.read_mat(tmp_path / "p.mat")
