"""Dense test problems as keyword arguments of `QP`, and adapters with one signature for the dense peers."""

import numpy as np

from tests.support.data import DATA, load_dense_problem

SIZES = (10, 20, 50, 100, 200, 500, 1000, 2000)
TOLERANCE = 1e-6


def _generate_hessian(rng, n):
    F = rng.standard_normal((3 * n // 2, n)) / np.sqrt(n)
    return F.T @ F + 0.01 * np.eye(n)


def generate_general(n, seed=0):
    rng = np.random.default_rng(seed)
    G, g = _generate_hessian(rng, n), rng.standard_normal(n)
    feasible_x = rng.standard_normal(n)
    A, C = rng.standard_normal((2 * n, n)), rng.standard_normal((n // 5, n))
    return {
        "G": G,
        "g": g,
        "A": A,
        "b": A @ feasible_x - rng.uniform(0, 3, 2 * n),
        "C": C,
        "d": C @ feasible_x,
    }


def generate_box(n, seed=0):
    rng = np.random.default_rng(seed)
    return {"G": _generate_hessian(rng, n), "g": rng.standard_normal(n), "lb": -np.ones(n), "ub": np.ones(n)}


def generate_portfolio(n, seed=0):
    rng = np.random.default_rng(seed)
    F = 0.1 * rng.standard_normal((n, max(1, n // 20)))
    G, g = F @ F.T + np.diag(rng.uniform(0.01, 0.1, n)), -rng.uniform(0, 0.1, n)
    bounds = {"lb": np.zeros(n), "ub": np.full(n, max(0.05, 3 / n))}
    return {"G": G, "g": g, "C": np.ones((1, n)), "d": np.ones(1), **bounds}


def list_workloads():
    """Return a dict from each workload's name to a function that builds it."""
    builders = {
        f"{name}-{n}": lambda family=family, n=n: family(n)
        for name, family in {
            "general": generate_general,
            "box": generate_box,
            "portfolio": generate_portfolio,
        }.items()
        for n in SIZES
    }
    files = sorted((DATA / "dense").glob("*.npz"))
    return builders | {file.stem: lambda file=file: load_dense_problem(file.stem) for file in files}


def fill_defaults(arguments):
    """Return G, g, A, b, C, d, lb and ub, with missing rows empty and missing bounds infinite."""
    n = len(arguments["g"])
    defaults = {"A": np.empty((0, n)), "b": np.empty(0), "C": np.empty((0, n)), "d": np.empty(0)}
    arguments = defaults | {"lb": np.full(n, -np.inf), "ub": np.full(n, np.inf)} | arguments
    return [arguments[name] for name in ("G", "g", "A", "b", "C", "d", "lb", "ub")]


def is_optimal(arguments, x, lam, mu, bound_multipliers, tolerance=TOLERANCE):
    """Apply qpbenchmark's optimality test in NumPy. `bound_multipliers` is lam_lb - lam_ub."""
    G, g, A, b, C, d, lb, ub = fill_defaults(arguments)
    primal = np.concatenate((b - A @ x, abs(C @ x - d), lb - x, x - ub, -lam))
    dual = G @ x + g - A.T @ lam - C.T @ mu - bound_multipliers
    active_bounds = np.where(bound_multipliers > 0, lb, ub)
    has_bound = np.isfinite(active_bounds)
    gap = x @ G @ x + g @ x - b @ lam - d @ mu - active_bounds[has_bound] @ bound_multipliers[has_bound]
    infinite_bound_multiplier = abs(bound_multipliers[~has_bound]).max(initial=0)
    return max(primal.max(), abs(dual).max(), infinite_bound_multiplier, abs(gap)) <= tolerance


# Each `prepare_` function converts the data to the peer's layout. It returns the function to time, and a
# function that converts the result to x, lam, mu and the bound multipliers.


def build_daqp_arguments(arguments):
    """Return DAQP's arguments. The variable bounds come first, and sense 5 marks an equality."""
    G, g, A, b, C, d, lb, ub = fill_defaults(arguments)
    k = len(g) if "lb" in arguments or "ub" in arguments else 0
    upper = np.concatenate((ub[:k], np.full(len(b), np.inf), d)).clip(None, 1e30)
    lower = np.concatenate((lb[:k], b, d)).clip(-1e30, None)
    sense = np.concatenate((np.zeros(k + len(b)), np.full(len(d), 5))).astype(np.int32)
    return G, g, np.vstack((A, C)), upper, lower, sense


def prepare_daqp(arguments):
    import daqp

    G, g, M, upper, lower, sense = build_daqp_arguments(arguments)
    k, m = len(upper) - len(M), len(arguments.get("b", ()))

    def unpack(result):
        z = -result[3]["lam"]
        return result[0], z[k : k + m], z[k + m :], z[:k] if k else 0 * g

    return lambda: daqp.solve(G, g, M, upper, lower, sense), unpack


def prepare_quadprog(arguments):
    import quadprog

    G, g, A, b, C, d, lb, ub = fill_defaults(arguments)
    eye = np.eye(len(g))
    has_lb, has_ub = np.isfinite(lb), np.isfinite(ub)
    B = np.vstack((eye[has_lb], -eye[has_ub]))
    M, rhs = np.vstack((C, A, B)).T, np.concatenate((d, b, lb[has_lb], -ub[has_ub]))
    cost = -g
    p, m = len(d), len(b)
    peer_arguments = (G, cost, M, rhs, p) if len(rhs) else (G, cost)

    def unpack(result):
        z = result[4][: len(rhs)]
        return result[0], z[p : p + m], z[:p], B.T @ z[p + m :]

    return lambda: quadprog.solve_qp(*peer_arguments), unpack


def build_piqp_factory(arguments):
    """Return a function that creates and sets up PIQP's dense solver."""
    import piqp

    G, g, A, b, C, d, lb, ub = map(np.asfortranarray, fill_defaults(arguments))

    def create_solver():
        solver = piqp.DenseSolver()
        settings = solver.settings
        settings.eps_abs = settings.eps_duality_gap_abs = TOLERANCE
        settings.eps_rel = settings.eps_duality_gap_rel = 0
        solver.setup(G, g, C, d, A, b, None, lb, ub)
        return solver

    return create_solver


def prepare_piqp(arguments):
    create_solver = build_piqp_factory(arguments)

    def solve():
        solver = create_solver()
        solver.solve()
        return solver

    return solve, lambda s: (
        s.result.x,
        s.result.z_l - s.result.z_u,
        -s.result.y,
        s.result.z_bl - s.result.z_bu,
    )


def prepare_proxqp(arguments):
    from proxsuite import proxqp

    G, g, A, b, C, d, lb, ub = fill_defaults(arguments)
    has_bounds = "lb" in arguments or "ub" in arguments
    m = len(b)
    upper = np.full(m, 1e20)
    peer_arguments = (G, g, C, d, A, b, upper) + ((lb.clip(-1e20), ub.clip(None, 1e20)) if has_bounds else ())

    def solve():
        solver = proxqp.dense.QP(len(g), len(d), m, has_bounds)
        settings = solver.settings
        settings.eps_abs = settings.eps_duality_gap_abs = TOLERANCE
        settings.check_duality_gap = True
        settings.max_iter = 200
        solver.init(*peer_arguments)
        solver.solve()
        return solver

    return solve, lambda s: (
        s.results.x,
        -s.results.z[:m],
        -s.results.y,
        -s.results.z[m:] if has_bounds else 0 * g,
    )


PEERS = {"DAQP": prepare_daqp, "quadprog": prepare_quadprog, "PIQP": prepare_piqp, "ProxQP": prepare_proxqp}
