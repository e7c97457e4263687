"""Small problems that other solvers are reported to get wrong. `auto` answers; no backend is wrong."""

import numpy as np
import pytest
from scipy import sparse

import qpkit
from qpkit.backends import BACKENDS
from tests.support.small_problems import TWO_ROWS

inf, I2 = np.inf, np.eye(2)
ZERO = {"G": I2, "g": [0, 0]}
ZERO3 = {"G": np.eye(3), "g": np.zeros(3)}

CASES = {
    **{
        f"a row of {big:g} hides a violation": (
            ZERO | {"A": [[1, 0], [-1, 0]], "b": [1, 0], "C": [0, 1], "d": big},
            "infeasible",
        )
        for big in (1e5, 1e12)
    },
    "a large variable hides a small one": (ZERO | {"g": [0, -1], "lb": [1e9, 0], "ub": [inf, 2]}, [1e9, 1]),
    "zero row": (ZERO | {"A": [[0, 0]], "b": [1]}, "infeasible"),
    "zero equality": (ZERO | {"C": [[0, 0]], "d": [1e-3]}, "infeasible"),
    "a zero row violated by rounding": (ZERO | {"A": [[0, 0]], "b": [0.1 + 0.2 - 0.3], "lb": 1}, [1, 1]),
    "a zero row in small units": (ZERO | {"A": [[0, 0]], "b": [1e-12]}, "infeasible"),
    "harmless zero rows": (ZERO | {"A": [[0, 0]], "b": [0], "C": [[0, 0]], "d": [0], "lb": 1}, [1, 1]),
    **{
        f"optimum as far away as {far:g}": (ZERO | {"A": [[1 / far, -1], [0, 1]], "b": [1, 0]}, [far, 0])
        for far in (1e5, 1e8)
    },
    "rows that are all but parallel": (
        ZERO | {"A": [[1 + 2**-33, -1], [-1, 1]], "b": [1, 0]},
        [2**33, 2**33],
    ),
    "one feasible point": (
        {"G": I2, "g": [5, -7], "A": [[1, 0], [0, 1], [-1, -1]], "b": [0.1, 0.2, -0.3]},
        [0.1, 0.2],
    ),
    "one feasible point by bounds": (
        {"G": I2, "g": [5, -7], "A": [[-1, -1]], "b": [-0.3], "lb": [0.1, 0.2]},
        [0.1, 0.2],
    ),
    "bounds that cross by rounding": (ZERO | {"lb": 0.1 + 0.2, "ub": 0.3}, [0.3, 0.3]),
    "bounds that cross": (ZERO | {"lb": [0, 1], "ub": [1, 0.999]}, "infeasible"),
    **{f"a row in units of {u:g}": (ZERO | {"A": [[u, 0]], "b": [u]}, [1, 0]) for u in (1e-12, 1e-8, 1e8)},
    **{
        f"an objective in units of {u:g}": (
            {"G": u * I2, "g": [-u, -1.5 * u], "A": [[-1, -1]], "b": [-1]},
            [0.25, 0.75],
        )
        for u in (1e-14, 1e-9, 1e9)
    },
    **{
        f"{big:g} as a bound": (TWO_ROWS | {"lb": -big, "ub": big}, [1, 2])
        for big in (1e12, 1e20, 1e30, 1e300)
    },
    "a big number as a right side": (TWO_ROWS | {"b": [5, -1e20]}, [1, 2]),
    "a big bound that binds": ({"G": np.diag([1, 0]), "g": [-1, -1], "ub": 1e12}, [1, 1e12]),
    "singular G": ({"G": np.diag([1, 0]), "g": [-1, 1], "A": [[0, 1]], "b": [2]}, [1, 2]),
    "linear program": ({"G": None, "g": [-1, -2], "A": [[-1, -1]], "b": [-4], "lb": 0, "ub": 3}, [1, 3]),
    **{
        f"descent to infinity at {slope:g} beside {cost:g}": (
            {"G": np.diag([1, 0]), "g": [cost, -slope], "A": [[0, 1]], "b": [0]},
            "unbounded",
        )
        for slope, cost in ((1e-6, 0), (1e-12, 0), (1e-6, 1e3))
    },
    "descent along an oblique null direction": ({"G": np.ones((2, 2)), "g": [1e-6, -1e-6]}, "unbounded"),
    "a ray but no feasible point": (
        {"G": np.diag([1, 0]), "g": [0, -1], "A": [[1, 0], [-1, 0]], "b": [1, 0]},
        "infeasible",
    ),
    "small curvature is not unbounded": ({"G": np.diag([1, 1e-12]), "g": [0, -1e-6]}, [0, 1e6]),
    "indefinite by rounding": (
        {"G": [[1, 1], [1, 1 - 1e-12]], "g": [0, 1], "C": [[1, 1]], "d": [1], "lb": 0},
        [1, 0],
    ),
    "asymmetric by rounding": (TWO_ROWS | {"G": [[2, 1 + 1e-13], [1, 3]]}, [1, 2]),
    "dependent equalities": (
        ZERO3 | {"C": [[1, 1, 0], [1, 1, 0], [0, 1, 1], [1, 2, 1]], "d": [1, 1, 1, 2]},
        [1 / 3, 2 / 3, 1 / 3],
    ),
    "conflicting equalities": (ZERO | {"C": [[1, 1], [1, 1]], "d": [1, 2]}, "infeasible"),
    "equalities that barely conflict": (ZERO | {"C": [[1, 1], [1, 1]], "d": [1, 1 + 1e-6]}, "infeasible"),
    "infinite right side": (TWO_ROWS | {"b": [5, -inf]}, [1, 2]),
    "empty blocks": (TWO_ROWS | {"A": np.empty((0, 2)), "b": [], "C": np.empty((0, 2)), "d": []}, [0.8, 1.4]),
    "degenerate vertex": (
        {"G": np.diag([8, 0]), "g": [0, 1], "A": [[1000, 1], [500, 1]], "b": [5e4, 4e4], "lb": 0},
        [62.5, 8750],
    ),
    "active with a zero multiplier": (ZERO | {"lb": 0}, [0, 0]),
    "a row active with a zero multiplier": (ZERO | {"g": [-1, -1], "A": [[1, 1]], "b": [2]}, [1, 1]),
}
EXTREME = {
    "rows that are all but parallel",
    "optimum as far away as 1e+08",
    "descent to infinity at 1e-06 beside 1000",
}


@pytest.mark.parametrize("backend", ["auto", *BACKENDS])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("case", CASES)
def test_solution(case, form, backend):
    parts, answer = CASES[case]
    matrices = {key: form(np.atleast_2d(parts[key]) * 1.0) for key in "GAC" if parts.get(key) is not None}
    try:
        solution = qpkit.solve(qpkit.QP(**parts | matrices), backend, time_limit=60)
    except qpkit.UnsupportedProblemError as error:
        has_general_rows = "A" in parts or len(np.atleast_2d(parts.get("C", [0]))) > 1
        assert backend == "low_rank" or (backend == "smo" and has_general_rows)
        assert "active_set" in str(error)
        return
    iterative = backend in ("osqp", "cvxpy")
    if (iterative or (backend != "auto" and case in EXTREME)) and not solution.status.settled:
        return
    if isinstance(answer, str):
        assert (solution.status, solution.x) == (answer, None)
    else:
        assert solution.status == "optimal" and np.isfinite(solution.kkt).all()
        np.testing.assert_allclose(solution.x, answer, rtol=1e-6 if iterative else 1e-8, atol=1e-8)
