"""Problems with a known result, and changes of units, origin and context that must preserve it.

The data are multiples of 1/4 and the scale factors are powers of two, so every transformation is exact.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

import qpkit

KINDS = ("dense", "sparse", "lp")
STATUSES = ("optimal", "infeasible", "unbounded")
X_TOLERANCE = 1e-6  # the original x is of order 1
ROUNDING_TOLERANCE = 2e-14  # of the origin: about a hundred units in its last place


@dataclass(frozen=True)
class Case:
    """A problem as dense arrays. Its first len(x) variables are (original x + origin) * units."""

    G: np.ndarray
    g: np.ndarray
    M: np.ndarray
    rhs: np.ndarray
    is_equality: np.ndarray
    lb: np.ndarray
    ub: np.ndarray
    status: str
    x: np.ndarray
    is_sparse: bool
    origin: np.ndarray | float = 0.0
    units: np.ndarray | float = 1.0

    def build_arguments(self):
        convert = sparse.csr_array if self.is_sparse else np.asarray
        A, C = (convert(self.M[mask]) for mask in (~self.is_equality, self.is_equality))
        b, d = self.rhs[~self.is_equality], self.rhs[self.is_equality]
        return {
            "G": convert(self.G),
            "g": self.g,
            "A": A,
            "b": b,
            "C": C,
            "d": d,
            "lb": self.lb,
            "ub": self.ub,
        }

    def build_problem(self):
        return qpkit.QP(**self.build_arguments())

    @property
    def x_tolerance(self):
        return X_TOLERANCE + ROUNDING_TOLERANCE * np.abs(self.origin).max()

    def compute_error(self, x):
        """The error of `x` in the original variables, over the tolerance."""
        return np.abs(x[: len(self.x)] / self.units - self.origin - self.x).max() / self.x_tolerance

    def classify(self, solution):
        if not solution.status.settled:
            return "unsettled"
        is_right = solution.status == self.status and (
            solution.x is None or self.compute_error(solution.x) <= 1
        )
        return "right" if is_right else "wrong"


def _draw_quarters(rng, size):
    return rng.integers(1, 9, size) / 4


def generate_case(seed, kind, n, status="optimal"):
    """A well-conditioned problem. If it is optimal, x is unique and strictly complementary."""
    rng = np.random.default_rng([seed, 2])
    density = 1.0 if kind == "dense" else min(1.0, 3 / n)
    M = rng.integers(-3, 4, (n, n)) * (rng.random((n, n)) < density) * 1.0
    np.fill_diagonal(M, 0.0)
    np.fill_diagonal(M, 2 + np.ceil(2 * np.linalg.norm(M, axis=1)))  # row i determines variable i
    if kind == "dense":
        F = rng.integers(-3, 4, (n, n))
        G = np.eye(n) + F @ F.T / 2.0 ** np.ceil(np.log2(4 * n))
    else:
        coupling = np.diag(rng.integers(-1, 2, n - 1), 1)
        G = (3 * np.eye(n) + coupling + coupling.T) * (kind == "sparse")
    role = rng.choice(4, n, p=[0.55, 0.1, 0.35, 0] if kind == "lp" else [0.25, 0.1, 0.2, 0.45])
    has_active_row, is_equality, is_at_bound = role < 2, role == 1, role == 2
    x = _draw_quarters(rng, n) * rng.choice([-1, 1], n)
    z = has_active_row * _draw_quarters(rng, n) * np.where(is_equality, rng.choice([-1, 1], n), 1)
    g = M.T @ z + is_at_bound * _draw_quarters(rng, n) - G @ x
    rhs = M @ x - ~has_active_row * _draw_quarters(rng, n)
    lb = np.where(is_at_bound | (rng.random(n) < 0.5), x - ~is_at_bound * _draw_quarters(rng, n), -np.inf)
    ub = np.where(rng.random(n) < 0.5, x + _draw_quarters(rng, n), np.inf)
    case = Case(G, g, M, rhs, is_equality, lb, ub, status, x, kind != "dense")
    if status == "infeasible":
        weights = np.bincount(rng.integers(n, size=3), minlength=n)
        rhs = np.append(rhs, _draw_quarters(rng, 1) - weights @ rhs)
        return replace(
            case, M=np.vstack([M, -weights @ M]), rhs=rhs, is_equality=np.append(is_equality, False)
        )
    if status == "unbounded":  # two more variables, whose sum is a ray
        shared = rng.integers(-1, 2, n) * (rng.random(n) < density)
        columns = np.column_stack([shared, -shared + ~is_equality * (rng.random(n) < density)])
        G = linalg.block_diag(G, np.array([[1, -1], [-1, 1]]) * (kind != "lp"))
        g = np.append(g, [1, -1 - _draw_quarters(rng, 1)[0]])
        lb, ub = np.append(lb, [0, -np.inf]), np.append(ub, [np.inf, np.inf])
        return replace(case, G=G, g=g, M=np.hstack([M, columns]), lb=lb, ub=ub)
    return case


def _draw_factors(rng, size):
    """Powers of two from 1e-6 to 1e6: independent, or all the same extreme."""
    return 2.0 ** (
        rng.integers(-20, 21, size) if rng.random() < 0.75 else np.full(size, rng.choice([-20, 20]))
    )


def scale_rows(case, rng):
    factors = _draw_factors(rng, len(case.rhs))
    return replace(case, M=factors[:, None] * case.M, rhs=factors * case.rhs)


def scale_columns(case, rng):
    units = _draw_factors(rng, len(case.g))
    scaled = {"G": case.G / units / units[:, None], "g": case.g / units, "M": case.M / units}
    return replace(case, **scaled, lb=case.lb * units, ub=case.ub * units, units=units[: len(case.x)])


def scale_objective(case, rng):
    factor = _draw_factors(rng, 1)[0]
    return replace(case, G=factor * case.G, g=factor * case.g)


def move_origin(case, rng):
    distance = 2.0 ** rng.choice([10, 20, 30, 30])
    shift = distance * (rng.integers(-4, 5, len(case.g)) / 4 if rng.random() < 0.5 else np.ones(len(case.g)))
    moved = {"g": case.g - case.G @ shift, "rhs": case.rhs + case.M @ shift}
    return replace(case, **moved, lb=case.lb + shift, ub=case.ub + shift, origin=shift[: len(case.x)])


def append_large_problem(case, rng):
    """An independent problem whose x, or else whose objective, is up to 1e12 times larger."""
    other = generate_case(rng.integers(1 << 30), rng.choice(KINDS), int(rng.integers(1, 6)))
    size = 2.0 ** rng.choice([20, 30, 40])
    x_size, hessian_size = (size, 1.0) if rng.random() < 0.7 else (1.0, size)
    return replace(
        case,
        G=linalg.block_diag(case.G, hessian_size * other.G),
        g=np.append(case.g, size * other.g),
        M=linalg.block_diag(case.M, other.M),
        is_equality=np.append(case.is_equality, other.is_equality),
        **{
            name: np.append(getattr(case, name), x_size * getattr(other, name))
            for name in ("rhs", "lb", "ub")
        },
    )


TRANSFORMATIONS = [scale_rows, scale_columns, scale_objective, move_origin, append_large_problem]


def draw_cases(seed):
    """A random case, and the same after one transformation."""
    rng = np.random.default_rng([seed, 3])
    n = int(10 ** rng.uniform(0.3, 2.5 if rng.random() < 0.05 else 1.7))
    original = generate_case(seed, rng.choice(KINDS), n, rng.choice(STATUSES, p=[0.6, 0.2, 0.2]))
    return original, TRANSFORMATIONS[seed % len(TRANSFORMATIONS)](original, rng)


def solve_after_update(original, transformed, backend="auto", **options):
    """Solve `transformed` through a `Solver` whose last solve was of `original`, if the sizes allow."""
    first = original if len(original.g) == len(transformed.g) else replace(transformed, g=transformed.g / 2)
    solver = qpkit.Solver(first.build_problem(), backend, **options)
    solver.solve()
    solver.update(**transformed.build_arguments())
    return solver.solve()
