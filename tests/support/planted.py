"""Seeded QPs with a known solution, which is drawn first and determines the data.

    planted = generate_optimal(seed=3, n=20, hessian="sparse", rank=5, degenerate=True)
    planted.check(qpkit.solve(planted.qp))

Every generator takes a seed and the fields of `Recipe`.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse as sp

import qpkit
from tests.support.certificates import assert_farkas_certificate, assert_ray_certificate

HESSIANS = ("dense", "sparse", "diagonal", "low_rank", "implicit")
MULTIPLIERS = ("lam", "mu", "lam_lb", "lam_ub")


@dataclass(frozen=True)
class Recipe:
    n: int = 12
    inequalities: int | None = None  # n by default
    equalities: int | None = None  # n // 5 by default
    bounds: bool = True  # a mixture of free, one-sided and two-sided variables
    hessian: str = "dense"  # one of HESSIANS
    sparse: bool | None = None  # whether A, C and F are sparse; by default, when G is
    rank: int | None = None  # of G: n by default, and 0 for a linear program
    condition: float = 10.0  # largest over smallest positive eigenvalue of G
    degenerate: bool = False  # adds constraints that are active with a zero multiplier
    dependent: bool = False  # adds copies and sums of rows
    flat: bool = False  # with a singular G, too few constraints are active for x to be unique
    boxed: bool = False  # every variable has both bounds, unless a ray needs it free
    disjoint: bool = False  # no two equalities share a variable
    row_units: float = 1.0  # each row is multiplied by a factor between 1 / row_units and row_units
    variable_units: float = 1.0  # likewise each column
    objective_unit: float = 1.0  # multiplies the objective


class Implicit(qpkit.Hessian):
    """A matrix with only the methods that a subclass of Hessian must define."""

    def __init__(self, matrix):
        self.size, self._matrix = len(matrix), matrix

    def diagonal(self):
        return self._matrix.diagonal().copy()

    def block(self, rows, columns):
        return self._matrix[np.ix_(rows, columns)]


@dataclass
class Planted:
    """A problem and one right answer. `units` are those of x, lam, mu..., for comparing them."""

    qp: qpkit.QP
    status: str
    x: np.ndarray | None = None
    lam: np.ndarray | None = None
    mu: np.ndarray | None = None
    lam_lb: np.ndarray | None = None
    lam_ub: np.ndarray | None = None
    objective: float | None = None
    unique: tuple[str, ...] = ()  # the parts that every right answer shares
    units: dict = field(default_factory=dict)

    def objective_error(self, solution):
        return abs(solution.objective - self.objective) / (abs(self.objective) + self.units["objective"])

    def check(self, solution, tol=1e-6):
        """Asserts the status, and the certificate or else the objective and every unique part."""
        assert solution.status == self.status, f"{solution.status}, not {self.status}"
        if self.status != "optimal":
            assert solution.x is None
            check = assert_ray_certificate if self.status == "unbounded" else assert_farkas_certificate
            check(self.qp, solution.certificate)
            return
        assert self.objective_error(solution) <= tol, f"objective {solution.objective}, not {self.objective}"
        for name in self.unique:
            actual, expected = (getattr(answer, name) / self.units[name] for answer in (solution, self))
            np.testing.assert_allclose(actual, expected, rtol=tol, atol=tol, err_msg=name)


def generate_optimal(seed=0, **recipe):
    """A problem with a minimiser. Unless the recipe says otherwise, x and the multipliers are unique."""
    return _Builder(seed, Recipe(**recipe)).build("optimal")


def generate_box(seed=0, n=30, equalities=1, **recipe):
    """What `smo` takes: bounds on every variable, and any number of equalities on disjoint variables."""
    return generate_optimal(
        seed, **{"boxed": True, **recipe}, n=n, inequalities=0, equalities=equalities, disjoint=True
    )


def generate_infeasible(seed=0, margin=1.0, **recipe):
    """A problem whose last inequality contradicts, by `margin`, a sum of a few other constraints.

    With `inequalities=0` it is instead the last equality that the bounds make infeasible.
    """
    builder = _Builder(seed, Recipe(**recipe))
    if len(builder.b):
        builder.add_contradictory_row(margin)
    else:
        builder.make_equality_infeasible(margin)
    return builder.build("infeasible")


def generate_unbounded(seed=0, slope=1.0, **recipe):
    """A feasible problem with a ray of no curvature, along which the objective falls at `slope`."""
    n = recipe.get("n", Recipe.n)
    rank = n // 2 if recipe.get("rank") is None else min(recipe["rank"], n - 1)
    builder = _Builder(seed, Recipe(**{**recipe, "rank": rank}))
    builder.add_ray(slope)
    return builder.build("unbounded")


class _Builder:
    """An optimal problem in natural units, as arrays that can still be altered.

    The variables form three groups, which `build` shuffles: those determined by G alone, one for each
    active row, and those at a bound. Giving each row its own variable keeps sparse rows independent.
    """

    def __init__(self, seed, recipe):
        self.rng, self.recipe, self.n = np.random.default_rng(seed), recipe, recipe.n
        n = self.n
        self.sparse = recipe.hessian in ("sparse", "diagonal") if recipe.sparse is None else recipe.sparse
        self.rank = n if recipe.rank is None else min(recipe.rank, n)
        inequalities = n if recipe.inequalities is None else recipe.inequalities
        equalities = min(n, n // 5 if recipe.equalities is None else recipe.equalities)
        active_row_count, active_bound_count = self._count_active(inequalities, equalities)
        free_count = n - equalities - active_row_count - active_bound_count
        self.unique_x = free_count <= self.rank
        self.x = self.rng.standard_normal(n)
        self._draw_hessian()
        self._draw_equalities(free_count + np.arange(equalities))
        self._draw_inequalities(inequalities, free_count + equalities + np.arange(active_row_count))
        self._draw_bounds(active_bound_count)
        if recipe.dependent:
            self._add_dependent_rows()
        self.g = (
            self.A.T @ self.lam
            + self.C.T @ self.mu
            + self.lam_lb
            - self.lam_ub
            - self._multiply_hessian(self.x)
        )

    def _count_active(self, inequalities, equalities):
        freedom = self.n - equalities
        bounds = freedom if self.recipe.bounds else 0
        required_count = max(freedom - self.rank, 0)
        active_count = (
            required_count // 2
            if self.recipe.flat and required_count
            else max(required_count, (freedom + 1) // 2)
        )
        total = min(active_count, inequalities + bounds)
        active_row_count = min(inequalities, max(total - bounds, (total + 1) // 2))
        return active_row_count, total - active_row_count

    def _draw_hessian(self):
        """G = F F' + diag(shift), where the columns of F are multiples of the first of `basis`."""
        n, rank, kind = self.n, self.rank, self.recipe.hessian
        assert kind in HESSIANS, kind
        if kind == "diagonal":
            self.basis = sp.eye_array(n, format="csc")
        elif kind == "sparse" or (kind == "low_rank" and self.sparse):
            self.basis = (self._draw_rotations() @ self._draw_rotations()).tocsc()
        else:
            self.basis = np.linalg.qr(self.rng.standard_normal((n, n)))[0]
        self.shift = np.zeros(n)
        if kind == "low_rank" and rank == n:
            rank, self.shift = max(1, n // 4), self.rng.uniform(1, 2, n) / self.recipe.condition
        eigenvalues = self.rng.permutation(np.geomspace(1, 1 / self.recipe.condition, rank))
        self.F = _scale_matrix(self.basis[:, :rank], np.ones(n), np.sqrt(eigenvalues))

    def _draw_rotations(self):
        """A sparse orthogonal matrix, which rotates pairs of nearby variables."""
        order = np.argsort(np.arange(self.n) + self.rng.uniform(0, 12, self.n))
        i, j = order[: self.n // 2 * 2].reshape(-1, 2).T
        angle, diagonal = self.rng.uniform(0.3, 1.0, len(i)), np.ones(self.n)
        diagonal[i] = diagonal[j] = np.cos(angle)
        rotation = sp.csr_array((np.sin(angle), (i, j)), shape=(self.n, self.n))
        return sp.diags_array(diagonal) + rotation - rotation.T

    def _multiply_hessian(self, x):
        return self.F @ (self.F.T @ x) + self.shift * x

    def _draw_signs(self, count):
        return self.rng.choice([-1.0, 1.0], count)

    def _draw_rows(self, own):
        """One row for each variable in `own`, which has a large coefficient in it."""
        count, each = len(own), np.arange(len(own))
        if not self.sparse:
            rows = self.rng.standard_normal((count, self.n)) / np.sqrt(self.n)
            rows[each, own] = self._draw_signs(count) * self.rng.uniform(1.5, 2.5, count)
            return rows
        near = (own[:, None] + self.rng.integers(-20, 21, (count, 3))) % self.n
        values = self.rng.uniform(-0.5, 0.5, (count, 4))
        values[:, 0] = self._draw_signs(count) * self.rng.uniform(1.5, 2.5, count)
        coordinates = np.repeat(each, 4), np.column_stack([own, near]).ravel()
        return sp.csr_array((values.ravel(), coordinates), shape=(count, self.n))

    def _draw_equalities(self, own):
        self.C = self._draw_rows(own)
        if self.recipe.disjoint and len(own):
            group = self.rng.integers(len(own), size=self.n)
            group[own] = np.arange(len(own))
            values = self._draw_signs(self.n) * self.rng.uniform(0.5, 2, self.n)
            self.C = sp.csr_array((values, (group, np.arange(self.n))))
            self.C = self.C if self.sparse else self.C.toarray()
        self.d, self.mu = self.C @ self.x, self._draw_signs(len(own)) * self.rng.uniform(0.5, 2, len(own))

    def _draw_inequalities(self, count, own):
        self.A = self._draw_rows(np.concatenate([own, self.rng.integers(self.n, size=count - len(own))]))
        is_active = np.arange(count) < len(own)
        self.b = self.A @ self.x - self._draw_slacks(is_active)
        self.lam = is_active * self.rng.uniform(0.5, 2, count)

    def _draw_slacks(self, is_active):
        is_tight = is_active | (self.recipe.degenerate & (self.rng.random(len(is_active)) < 0.5))
        return ~is_tight * self.rng.uniform(0.2, 2, len(is_active))

    def _draw_bounds(self, active_bound_count):
        n, rng = self.n, self.rng
        at_bound, lower = np.arange(n) >= n - active_bound_count, rng.random(n) < 0.5
        self.lam_lb, self.lam_ub = (at_bound * side * rng.uniform(0.5, 2, n) for side in (lower, ~lower))
        fraction = 1.0 if self.recipe.boxed else 0.5 * self.recipe.bounds
        has_lb, has_ub = ((lam > 0) | (rng.random(n) < fraction) for lam in (self.lam_lb, self.lam_ub))
        self.lb = np.where(has_lb, self.x - self._draw_slacks(self.lam_lb > 0), -np.inf)
        self.ub = np.where(has_ub, self.x + self._draw_slacks(self.lam_ub > 0), np.inf)

    def _add_dependent_rows(self):
        self.A, self.b, self.lam = self._append_dependents(self.A, self.b, self.lam)
        if not self.recipe.disjoint:
            self.C, self.d, self.mu = self._append_dependents(self.C, self.d, self.mu)

    def _append_dependents(self, rows, rhs, multipliers):
        """Adds a copy of the first row, and the sum of the first three."""
        if not len(rhs):
            return rows, rhs, multipliers
        mix = np.array([np.arange(len(rhs)) == 0, np.arange(len(rhs)) < 3], dtype=float)
        return _stack_rows(rows, mix @ rows), np.append(rhs, mix @ rhs), np.append(multipliers, [0, 0])

    def _draw_weights(self, allowed, count):
        """Positive weights on at most `count` of the allowed indices."""
        weights = np.zeros(len(allowed))
        chosen = self.rng.permutation(np.flatnonzero(allowed))[:count]
        weights[chosen] = self.rng.uniform(0.5, 2, len(chosen))
        return weights

    def add_contradictory_row(self, margin):
        lam, mu = (
            self._draw_weights(np.isfinite(self.b), 3),
            self._draw_weights(np.isfinite(self.d), 1) * self._draw_signs(1),
        )
        lam_lb, lam_ub = (
            self._draw_weights(np.isfinite(self.lb), 1),
            self._draw_weights(np.isfinite(self.ub), 1),
        )
        row = self.A.T @ lam + self.C.T @ mu + lam_lb - lam_ub
        rhs = lam @ self.b + mu @ self.d
        rhs += lam_lb[lam_lb > 0] @ self.lb[lam_lb > 0] - lam_ub[lam_ub > 0] @ self.ub[lam_ub > 0]
        self.A, self.b = _stack_rows(self.A, -row[None]), np.append(self.b, margin - rhs)

    def make_equality_infeasible(self, margin):
        assert len(self.d), "an infeasible problem needs an inequality or an equality"
        row = _to_dense(self.C[[-1]])[0]
        self.ub = np.where((row > 0) & np.isinf(self.ub), self.x + 1, self.ub)
        self.lb = np.where((row < 0) & np.isinf(self.lb), self.x - 1, self.lb)
        self.d[-1] = row[row > 0] @ self.ub[row > 0] + row[row < 0] @ self.lb[row < 0] + margin

    def add_ray(self, slope):
        """Alters the rows and bounds so that the last column of the basis is a recession direction."""
        ray = _to_dense(self.basis[:, [-1]])[:, 0]
        slack, rate = self.A @ self.x - self.b, self.A @ ray
        kept = np.abs(rate) * (self.rng.random(len(rate)) < 0.5)
        self.A = _add_outer_product(self.A, kept - rate, ray)
        if self.recipe.disjoint:
            self._balance_each_equality(ray)
        else:
            self.C = _add_outer_product(self.C, -(self.C @ ray), ray)
        self.b, self.d = self.A @ self.x - slack * (slack > 1e-9), self.C @ self.x
        self.lb[ray < 0], self.ub[ray > 0] = -np.inf, np.inf
        self.g -= (self.g @ ray + slope) * ray

    def _balance_each_equality(self, ray):
        rows = _to_dense(self.C)
        for row in rows:
            part = ray * (row != 0)
            if part.any():
                row -= (row @ part) / (part @ part) * part
                row[np.abs(row) < 1e-12] = 0
        self.C = sp.csr_array(rows) if self.sparse else rows

    def build(self, status):
        """Changes the units, shuffles the variables and builds the QP."""
        recipe, order, weight = self.recipe, self.rng.permutation(self.n), self.recipe.objective_unit
        unit = recipe.variable_units ** self.rng.uniform(-1, 1, self.n)
        row_scales_A, row_scales_C = (
            recipe.row_units ** self.rng.uniform(-1, 1, len(rhs)) for rhs in (self.b, self.d)
        )
        F = _scale_matrix(self.F[order], np.sqrt(weight) / unit, np.ones(self.F.shape[1]))
        G = _store_hessian(recipe.hessian, F, weight * self.shift[order] / unit**2)
        A, C = (
            _scale_matrix(self.A[:, order], row_scales_A, 1 / unit),
            _scale_matrix(self.C[:, order], row_scales_C, 1 / unit),
        )
        lb, ub, g = self.lb[order] * unit, self.ub[order] * unit, weight * self.g[order] / unit
        planted = Planted(
            qpkit.QP(G, g, A, row_scales_A * self.b, C, row_scales_C * self.d, lb=lb, ub=ub), status
        )
        if status != "optimal":
            return planted
        units = {"x": unit, "lam": weight / row_scales_A, "mu": weight / row_scales_C, "objective": weight}
        units["lam_lb"] = units["lam_ub"] = weight / unit
        answer = {name: getattr(self, name)[order] * units[name] for name in ("x", "lam_lb", "lam_ub")}
        answer |= {name: getattr(self, name) * units[name] for name in ("lam", "mu")}
        unique = ("x",) * self.unique_x + MULTIPLIERS * (not recipe.degenerate and not recipe.dependent)
        objective = weight * float(self.x @ (self._multiply_hessian(self.x) / 2 + self.g))
        return replace(planted, **answer, objective=objective, unique=unique, units=units)


def _store_hessian(kind, F, shift):
    if kind == "low_rank":
        return qpkit.LowRank(F if F.shape[1] else np.zeros((len(shift), 1)), shift)
    G = F @ F.T
    G = (G + G.T) / 2
    return Implicit(G) if kind == "implicit" else G


def _to_dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else matrix


def _scale_matrix(matrix, left, right):
    if not sp.issparse(matrix):
        return left[:, None] * matrix * right
    entries = matrix.tocoo()
    values = left[entries.row] * entries.data * right[entries.col]
    return sp.csr_array((values, (entries.row, entries.col)), shape=matrix.shape)


def _stack_rows(rows, more):
    return (
        sp.vstack([rows, sp.csr_array(more)], format="csr") if sp.issparse(rows) else np.vstack([rows, more])
    )


def _add_outer_product(rows, left, right):
    """rows + left right', without the rounding errors that remain where entries cancel."""
    if not sp.issparse(rows):
        total = rows + np.outer(left, right)
        return total * (np.abs(total) > 1e-13)
    total = rows + sp.csr_array(left[:, None]) @ sp.csr_array(right[None])
    total.data[np.abs(total.data) <= 1e-13] = 0
    total.eliminate_zeros()
    return total
