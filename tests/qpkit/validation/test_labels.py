import pickle

import numpy as np
import pandas as pd
import pytest

import qpkit
from tests.support.scripts import run_script

ASSETS, LIMITS, BUDGETS = ["x", "y", "z"], ["cap", "floor"], ["cash", "beta"]
ARGUMENTS = {
    "G": pd.DataFrame(np.diag([1.0, 2, 3]), ASSETS, ASSETS),
    "g": pd.Series([1.0, 2, 3], ASSETS),
    "A": pd.DataFrame(np.eye(2, 3), LIMITS, ASSETS),
    "b": pd.Series([-5.0, -6], LIMITS),
    "b_upper": pd.Series([5.0, 6], LIMITS),
    "C": pd.DataFrame(np.eye(2, 3, 1), BUDGETS, ASSETS),
    "d": pd.Series([1.0, 2], BUDGETS),
    "lb": pd.Series([-7.0, -8, -9], ASSETS),
    "ub": pd.Series([7.0, 8, 9], ASSETS).to_frame(),
}
EXPECTED_NAMES = ("", tuple(ASSETS), tuple(LIMITS), tuple(BUDGETS))


def test_labels_become_names():
    qp = qpkit.QP(**ARGUMENTS)
    assert (
        qp.names
        == qp.replace(g=ARGUMENTS["g"]).names
        == pickle.loads(pickle.dumps(qp)).names
        == EXPECTED_NAMES
    )
    named = qpkit.QP(**ARGUMENTS, names=qpkit.Names("plan", variables=["a", "b", "c"]))
    assert named.names == ("plan", ("a", "b", "c"), *EXPECTED_NAMES[2:])
    assert qpkit.QP(np.eye(3), np.ones(3), ARGUMENTS["g"], 1).names == ("", tuple(ASSETS), (), ())


@pytest.mark.parametrize(("name", "axis"), [*((name, 0) for name in ARGUMENTS), ("G", 1), ("A", 1), ("C", 1)])
def test_reordered_labels_are_rejected_at_every_entry_point(name, axis):
    change = {name: ARGUMENTS[name].iloc[:, ::-1] if axis else ARGUMENTS[name].iloc[::-1]}
    qp = qpkit.QP(**ARGUMENTS)
    for build in (lambda **parts: qpkit.QP(**ARGUMENTS | parts), qp.replace, qpkit.Solver(qp).update):
        with pytest.raises(ValueError, match=rf"(?=.*\b{name}\.).*different order.*'(z|floor|beta)'"):
            build(**change)


def test_labelled_bounds_beside_plain_arrays_are_checked():
    with pytest.raises(ValueError, match="different order"):
        qpkit.QP(np.eye(3), np.ones(3), lb=ARGUMENTS["lb"], ub=ARGUMENTS["g"][::-1])


def test_partly_different_labels_are_rejected():
    with pytest.raises(ValueError, match=r"g.index has \['w'\] where G.index has \['z'\]"):
        qpkit.QP(ARGUMENTS["G"], ARGUMENTS["g"].rename({"z": "w"}))


def test_default_labels_are_positions():
    G = pd.DataFrame(np.eye(3))
    assert qpkit.QP(G, pd.Series([1, 2, 3])).names is None
    assert qpkit.QP(G, pd.Series([1, 2, 3], [0, 2, 5])).names.variables == ("0", "2", "5")
    with pytest.raises(ValueError, match="different order"):
        qpkit.QP(G, pd.Series([3, 1, 2]).sort_values())


def test_replaced_rows_take_their_new_labels():
    qp = qpkit.QP(**ARGUMENTS).replace(C=ARGUMENTS["C"][::-1], d=ARGUMENTS["d"][::-1])
    assert qp.names.equalities == ("beta", "cash")


def test_low_rank_labels():
    F, diagonal = ARGUMENTS["A"].T, ARGUMENTS["g"]
    covariance = pd.DataFrame(np.diag([1.0, 2]), LIMITS, LIMITS)
    G = qpkit.LowRank(F, diagonal, covariance=covariance)
    assert qpkit.QP(G, np.ones(3)).names.variables == tuple(ASSETS)
    assert qpkit.QP(G.view([2, 0]), np.ones(2)).names.variables == ("z", "x")
    for build in (
        lambda: qpkit.LowRank(F, diagonal[::-1]),
        lambda: qpkit.LowRank(F, covariance=covariance.iloc[::-1, ::-1]),
        lambda: qpkit.LowRank(F, covariance=covariance.iloc[::-1]),
        lambda: qpkit.QP(G, diagonal[::-1]),
    ):
        with pytest.raises(ValueError, match="different order"):
            build()


def test_pandas_is_not_imported():
    code = "import sys, qpkit; qpkit.QP(qpkit.LowRank([[1]]), [1]); print('pandas' in sys.modules)"
    assert run_script(code) == ["False"]
