"""Planted QPs with randomly drawn structure, and the classification of a backend's result on one."""

import warnings

import numpy as np

import qpkit
from tests.support import planted

TIME_LIMIT = 20  # seconds; reaching it on problems this small counts as a hang
OUTCOMES = ("right", "unsettled", "refused", "wrong", "crash", "hang")


def draw_recipe(seed):
    """The name of a generator of `planted`, and its arguments."""
    rng = np.random.default_rng([seed, 1])

    def choose(probability, value, otherwise):
        return value if rng.random() < probability else otherwise

    kind = str(rng.choice(["optimal", "infeasible", "unbounded"], p=[0.6, 0.2, 0.2]))
    n = int(10 ** rng.uniform(0, choose(0.05, 2.3, 1.7)))
    options = {
        "n": n,
        "inequalities": int(rng.integers(3 * n + 1)),
        "equalities": choose(0.7, int(rng.integers(n // 2 + 2)), 0),
        "bounds": choose(0.8, True, False),
        "hessian": str(rng.choice(planted.HESSIANS)),
        "sparse": choose(0.2, bool(rng.integers(2)), None),
        "rank": choose(0.5, choose(0.25, 0, int(rng.integers(n + 1))), None),
        "condition": 10.0 ** int(rng.integers(13)),
        "degenerate": choose(0.3, True, False),
        "dependent": choose(0.3, True, False),
        "flat": choose(0.15, True, False),
        "row_units": choose(0.3, 10.0 ** int(rng.integers(1, 9)), 1.0),
        "variable_units": choose(0.2, 10.0 ** int(rng.integers(1, 4)), 1.0),
        "objective_unit": choose(0.3, 10.0 ** int(rng.integers(-8, 9)), 1.0),
    }
    if rng.random() < 0.2:  # the shape that smo takes
        options |= {"inequalities": 0, "equalities": int(rng.integers(4)), "boxed": True, "disjoint": True}
    if kind == "infeasible":
        options["margin"] = choose(0.3, 10.0 ** -int(rng.integers(1, 5)), 1.0)
        options["equalities"] = max(options["equalities"], int(not options["inequalities"]))
    if kind == "unbounded":
        options["slope"] = choose(0.3, 10.0 ** -int(rng.integers(1, 5)), 1.0)
    return kind, options


def generate_problem(seed):
    kind, options = draw_recipe(seed)
    return getattr(planted, f"generate_{kind}")(seed, **options)


def classify_result(expected, backend):
    """One of OUTCOMES, and a description."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            solution = qpkit.solve(expected.qp, backend, time_limit=TIME_LIMIT)
    except qpkit.UnsupportedProblemError as error:
        return "crash" if backend == "auto" else "refused", str(error)
    except Exception as error:
        return "crash", repr(error)
    if solution.status == "time_limit":
        return "hang", solution.backend
    if not solution.status.settled:
        return "unsettled", f"{solution.status}, {solution.excess:.1e} of the tolerance"
    if solution.status != expected.status:
        return "wrong", f"{solution.backend} says {solution.status}"
    if expected.status == "optimal" and (error := expected.objective_error(solution)) > 1e-6:
        return "wrong", f"{solution.backend}'s objective is off by {error:.1e}"
    return "right", ""
