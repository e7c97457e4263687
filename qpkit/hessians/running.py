"""An incrementally updated Hessian product, which a backend passes to verification for reuse."""

import functools

import numpy as np

from qpkit.hessians.base import Hessian
from qpkit.hessians.view import include_repeated_rows
from qpkit.linalg.types import Floats, Indices

# Rounding error grows with the total 1-norm of the steps. Gx is recomputed when that total exceeds
# this multiple of the 1-norm of x.
_MAX_PATH_LENGTH_RATIO = 8


class RunningProduct:
    """Gx for a sequence of x. An update multiplies only the columns at which x has changed.

    Every result is a sum of the Hessian's own products, so a backend cannot pass verification a wrong Gx.
    `error` bounds the error of each entry of the latest result, and is zero where that is a float64 value.
    """

    def __init__(self, hessian: Hessian) -> None:
        self.hessian = hessian
        self.error = np.zeros(hessian.size)
        self._x = np.zeros(hessian.size)
        self._product = np.zeros(hessian.size)
        self._path_length = 0.0

    @functools.cached_property
    def rough_hessian(self) -> Hessian | None:
        """The solve's one `hessian.rough()`, so that estimates and iterations share its cache."""
        return self.hessian.rough()

    def evaluate(self, x: Floats, rows: Indices | None = None) -> Floats:
        """Return (Gx)[rows] in float64, as a new array. The state is updated only if `rows` is None."""
        if rows is None:
            return self.estimate(x, 0.0)
        changed = (x != self._x).nonzero()[0]
        step = x[changed] - self._x[changed]
        if self.error[rows].any() or self._needs_restart(x, step):
            return self.hessian.product(x, None, rows)
        return self._product[rows] + (self.hessian.product(step, changed, rows) if len(changed) else 0.0)

    def estimate(self, x: Floats, max_error: Floats | float) -> Floats:
        """Return Gx as a new array, each entry either in float64 or within `max_error` of that value."""
        changed = (x != self._x).nonzero()[0]
        if len(changed):
            self._advance(x, changed, max_error)
        if self.hessian.allows_estimates and not (is_accurate := self.error <= max_error).all():
            rows = (include_repeated_rows(self.hessian, ~is_accurate) & (self.error != 0)).nonzero()[0]
            self._product[rows] = self.hessian.product(x, None, rows)
            self.error[rows] = 0.0
        return self._product.copy()

    def _needs_restart(self, x: Floats, step: Floats) -> bool:
        """Return whether recomputing Gx is faster than the update by `step`, or needed for accuracy."""
        return len(step) > 0 and bool(
            len(step) >= np.count_nonzero(x)
            or self._path_length + np.abs(step).sum() > _MAX_PATH_LENGTH_RATIO * np.abs(x).sum()
        )

    def _advance(self, x: Floats, changed: Indices, max_error: Floats | float) -> None:
        """Update the product to `x`. A row keeps its precision, unless a restart sets it by `max_error`."""
        step = x[changed] - self._x[changed]
        is_exact = None
        if self._needs_restart(x, step):
            changed = x.nonzero()[0]
            step = x[changed]
            self._product[:] = self.error[:] = self._path_length = 0.0
            if self.hessian.allows_estimates and np.ndim(max_error):
                is_exact = include_repeated_rows(self.hessian, np.equal(max_error, 0))
        elif self.hessian.allows_estimates:
            is_exact = self.error == 0
        if is_exact is None or is_exact.all() or self.rough_hessian is None:
            self._product += self.hessian.product(step, changed)
        else:
            exact_rows, other_rows = is_exact.nonzero()[0], (~is_exact).nonzero()[0]
            self._product[exact_rows] += self.hessian.product(step, changed, exact_rows)
            product, error = self.rough_hessian.estimate_product(step, changed, other_rows)
            self._product[other_rows] += product
            self.error[other_rows] += np.where(np.isfinite(product), error, np.inf)
        self._x = x.copy()
        self._path_length += np.abs(step).sum()
