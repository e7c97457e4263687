"""The progress bar of `verbose`, for a method that converges linearly."""

import math
import sys


class ProgressBar:
    """Shows the reduction of the violation towards the tolerance, on a logarithmic scale."""

    def __init__(self) -> None:
        from tqdm.auto import tqdm

        self._bar = tqdm(total=100, desc="smo", miniters=0, bar_format="{l_bar}{bar}| {elapsed}{postfix}")
        self._max_violation = 0.0

    def update(self, violation: float, tolerance: float, active_count: int) -> None:
        """Advance the bar, to at most 99%. `violation` is the amount beyond `tolerance`."""
        self._max_violation = max(self._max_violation, violation)
        target = max(tolerance, sys.float_info.epsilon * self._max_violation, sys.float_info.min)
        total = max(math.log1p(self._max_violation / target), sys.float_info.min)
        percentage = int(99 * (1 - math.log1p(violation / target) / total))
        postfix = f"violation {violation + tolerance:.1e}, {active_count} active"
        self._bar.set_postfix_str(postfix, refresh=False)
        self._bar.update(max(percentage - self._bar.n, 0))

    def close(self, converged: bool) -> None:
        if converged:
            self._bar.set_postfix_str("", refresh=False)
            self._bar.update(100 - self._bar.n)
        self._bar.close()
