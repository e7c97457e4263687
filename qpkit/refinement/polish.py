"""Polishing of an approximate solution by the proximal method of multipliers (Rockafellar, 1976).

Each outer iteration minimises a piecewise quadratic augmented Lagrangian by semismooth Newton steps with an
exact line search, as in QPALM. Near the solution one step suffices. The penalty and the proximal term
regularise dependent rows and a singular G. If there is no solution, the differences of successive iterates
converge to a certificate.
"""

import bisect
import math
from collections.abc import Iterator

import numpy as np

from qpkit.linalg.norms import compute_max_norm
from qpkit.linalg.saddle_system import LinearSolver, factorise_saddle_system
from qpkit.linalg.types import Floats
from qpkit.optimality.best_iterate import BestIterate
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.certificates import verify_farkas, verify_ray
from qpkit.optimality.settings import Settings
from qpkit.optimality.verification import verify_candidate
from qpkit.runtime import clock
from qpkit.solution import Status
from qpkit.transforms.ranged_form import RangedForm

_REGULARISATIONS = (1e-3, 1e-5, 1e-7, *[1e-8] * 5, *[1e-10] * 4, *[1e-12] * 4)  # one for each outer iteration
_PRIMAL_TO_DUAL_REGULARISATION = 1e-3
_MIN_PRIMAL_REGULARISATION = 1e-14
_MIN_NORM = 1e-3  # of x and y in the balanced units, for the ratio of the two regularisations
_SIGN_TOLERANCE = 1e-14
_SUFFICIENT_EXCESS = 1e-4  # further iterations would not usefully improve on this


class _AugmentedLagrangian:
    """The function that an outer iteration minimises. Its factor is kept until the active set changes."""

    def __init__(self, form: RangedForm, x: Floats, y: Floats, regularisation: float) -> None:
        dual_norm = max(
            compute_max_norm(y), compute_max_norm(form.q), compute_max_norm(form.P @ x), _MIN_NORM
        )
        balance = max(compute_max_norm(x), _MIN_NORM) / dual_norm
        self.form = form
        self.regularisation = regularisation
        self.centre = x
        self.multipliers = y
        self.delta = regularisation * balance
        self.rho = max(_PRIMAL_TO_DUAL_REGULARISATION * regularisation, _MIN_PRIMAL_REGULARISATION) / balance
        self._active: Floats | None = None
        self._solve: LinearSolver

    def _compute_shifted_rows(self, x: Floats) -> Floats:
        return self.form.M @ x - self.delta * self.multipliers

    def _compute_smooth_gradient(self, x: Floats) -> Floats:
        return self.form.P @ x + self.form.q + self.rho * (x - self.centre)

    def find_active_signs(self, x: Floats) -> Floats:
        """1 for equalities and rows at their lower bound, -1 for rows at their upper bound, otherwise 0."""
        form = self.form
        shifted = self._compute_shifted_rows(x)
        return np.where(
            (shifted <= form.lower) | (form.lower == form.upper), 1.0, -1.0 * (shifted >= form.upper)
        )

    def compute_newton_step(self, x: Floats, signs: Floats) -> tuple[Floats, Floats]:
        """The step to the minimiser of the quadratic piece with these `signs`, and the multipliers there."""
        form = self.form
        active = signs != 0
        if self._active is None or not np.array_equal(active, self._active):
            self._active = active
            self._solve = factorise_saddle_system(form.P, form.M[active], self.rho, self.delta)
        y = self.multipliers * active
        violations = np.where(signs > 0, form.lower, form.upper) - form.M @ x
        step = self._solve(np.append(form.M.T @ y - self._compute_smooth_gradient(x), violations[active]))
        y[active] -= step[len(x) :]
        return step[: len(x)], y

    def is_minimiser(self, x: Floats, y: Floats, signs: Floats) -> bool:
        """Whether the minimiser of a piece lies on that piece."""
        form = self.form
        shifted = self._compute_shifted_rows(x)
        violation = compute_max_norm((shifted - shifted.clip(form.lower, form.upper))[signs == 0])
        sign_error = compute_max_norm(np.minimum(y * signs, 0.0)[form.lower < form.upper])
        is_feasible = violation <= _SIGN_TOLERANCE * compute_max_norm(x)
        return is_feasible and sign_error <= _SIGN_TOLERANCE * compute_max_norm(y)

    def search_line(self, x: Floats, step: Floats) -> float:
        """The exact step length. The derivative is linear between the points where rows meet bounds."""
        form = self.form
        start = self._compute_shifted_rows(x)
        rate = form.M @ step
        initial_slope = step @ self._compute_smooth_gradient(x)
        curvature = step @ (form.P @ step + self.rho * step)

        def compute_slope(length: float) -> float:
            values = start + length * rate
            penalty_slope = rate @ (values - values.clip(form.lower, form.upper)) / self.delta
            return initial_slope + length * curvature + penalty_slope

        breakpoints = np.append((form.lower - start) / rate, (form.upper - start) / rate)
        lengths = np.concatenate(([0.0], np.sort(breakpoints[(breakpoints > 0) & (breakpoints < 1)]), [1.0]))
        index = bisect.bisect_left(lengths, 0.0, key=compute_slope)
        if index in (0, len(lengths)):
            return float(index > 0)
        low, high = lengths[index - 1 : index + 1]
        return low - compute_slope(low) * (high - low) / (compute_slope(high) - compute_slope(low))


def _generate_iterates(
    form: RangedForm, x: Floats, y: Floats, max_steps: int, deadline: float
) -> Iterator[tuple[Floats, Floats]]:
    """x and y after each outer iteration, until `max_steps` damped Newton steps have been taken."""
    lagrangian = None
    for regularisation in _REGULARISATIONS:
        if lagrangian is None or lagrangian.regularisation != regularisation:
            lagrangian = _AugmentedLagrangian(form, x, y, regularisation)
        lagrangian.centre, lagrangian.multipliers = x, y
        signs = lagrangian.find_active_signs(x)
        while True:
            if max_steps < 0 or clock.get_time() >= deadline:
                return
            step, y = lagrangian.compute_newton_step(x, signs)
            if not compute_max_norm(step) < math.inf:
                return
            if lagrangian.is_minimiser(x + step, y, signs):
                x = x + step
                break
            x = x + lagrangian.search_line(x, step) * step
            max_steps -= 1
            previous_signs, signs = signs, lagrangian.find_active_signs(x)
            if np.array_equal(previous_signs, signs):  # only rounding error is left
                break
        yield x, y


def _extract_certificate(form: RangedForm, dx: Floats, dy: Floats) -> Candidate | None:
    if farkas := verify_farkas(form.qp, form.restore_multipliers(dy)):
        return Candidate(Status.infeasible, certificate=farkas)
    ray = verify_ray(form.qp, form.restore_x(dx))
    return None if ray is None else Candidate(Status.unbounded, certificate=ray)


def polish_solution(
    form: RangedForm, x: Floats, y: Floats, settings: Settings, max_steps: int = 40
) -> Candidate:
    """The best of (x, y) and the iterates of about `max_steps` factorisations.

    The status is inaccurate unless the point or the certificate has been verified. A ray comes without an x.
    """
    with np.errstate(all="ignore"):
        best = BestIterate(form.build_candidate(Status.inaccurate, x, y))
        best.update(best.iterate, verify_candidate(form.qp, best.iterate, settings.tolerance).excess)
        for iteration, (new_x, new_y) in enumerate(
            _generate_iterates(form, x, y, max_steps, settings.deadline)
        ):
            candidate = form.build_candidate(Status.inaccurate, new_x, new_y)
            excess = verify_candidate(form.qp, candidate, settings.tolerance).excess
            has_stalled = not excess < 0.5 * best.excess
            best.update(candidate, excess)
            if excess <= _SUFFICIENT_EXCESS or (best.excess <= 1 and has_stalled and iteration > 1):
                break
            if (
                has_stalled
                and best.excess > 1
                and (found := _extract_certificate(form, new_x - x, new_y - y))
            ):
                return found
            x, y = new_x, new_y
    best.iterate.status = Status.optimal if best.excess <= 1 else Status.inaccurate
    return best.iterate
