"""The current point of a solve, its violation of the optimality conditions, and the stopping rule."""

import numpy as np

import qpkit
from qpkit.linalg.types import Floats
from qpkit.runtime import clock, threads
from svm.problems.crammer_singer import MulticlassHessian
from svm.training.crammer_singer.projection import project_gradient_steps

# Allows for the rounding error of verification, which recomputes the gradient.
_TARGET_SAFETY_FACTOR = 0.99
# A zero sample has no curvature. This fraction of the largest gives it a long but finite step.
_MIN_RELATIVE_CURVATURE = 1e-30


class Iterate:
    """`alpha`, its `gradient`, its bound `upper` and its cost `g` have a row for each sample."""

    def __init__(self, qp: qpkit.QP, settings: qpkit.Settings) -> None:
        assert isinstance(qp.hessian, MulticlassHessian)
        self.hessian = qp.hessian
        self.settings = settings
        shape = -1, self.hessian.class_count
        self.g = qp.g.reshape(shape).copy()
        self.upper = qp.ub.reshape(shape).copy()
        curvatures = self.hessian.gram.diagonal()
        self.step_sizes = 1 / np.maximum(curvatures, _MIN_RELATIVE_CURVATURE * (curvatures.max() or 1.0))
        self.target = 2 * _TARGET_SAFETY_FACTOR * settings.tolerance.stationarity
        self.iteration_count = 0
        alpha = np.zeros_like(self.g)
        if settings.start is not None and settings.start.x is not None:
            start = settings.start.x.reshape(shape).copy()
            alpha = project_gradient_steps(start, alpha, self.step_sizes, self.upper)
        self.move_to(alpha)

    def move_to(self, alpha: Floats) -> None:
        """Set `alpha`, and recompute what depends on it.

        A sample is optimal if no gradient exceeds that of a variable below its bound, as in LIBLINEAR.
        """
        self.alpha = alpha
        self.w = self.hessian.compute_weights(alpha)
        self.gradient = self.hessian.X @ self.w.T + self.g
        self.is_free = alpha < self.upper
        self.max_gradient = self.gradient.max(axis=1)
        self.min_free_gradient = np.where(self.is_free, self.gradient, self.max_gradient[:, None]).min(axis=1)
        self.violation = float((self.max_gradient - self.min_free_gradient).max())

    def is_past_deadline(self) -> bool:
        threads.check_interrupt()
        return clock.get_time() >= self.settings.deadline

    def get_final_status(self) -> qpkit.Status | None:
        """Return the reason to stop, if there is one."""
        if self.violation <= self.target:
            return qpkit.Status.optimal
        if self.settings.max_iter is not None and self.iteration_count >= self.settings.max_iter:
            return qpkit.Status.max_iter
        return qpkit.Status.time_limit if self.is_past_deadline() else None

    def finish_iteration(self, method: str, alpha: Floats) -> None:
        self.move_to(alpha)
        self.iteration_count += 1
        if self.settings.verbose:
            print(f"{self.iteration_count:5d}  {method:8s}  violation {self.violation:.2e}")

    def build_candidate(self) -> qpkit.Candidate:
        mu = (self.max_gradient + self.min_free_gradient) / 2
        lam_ub = np.where(self.is_free, 0.0, np.maximum(mu[:, None] - self.gradient, 0.0))
        return qpkit.Candidate(
            self.get_final_status() or qpkit.Status.inaccurate,
            x=self.alpha.ravel(),
            mu=mu,
            lam_ub=lam_ub.ravel(),
            iterations=self.iteration_count,
        )
