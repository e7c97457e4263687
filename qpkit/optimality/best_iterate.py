"""The best of a sequence of iterates, for methods whose error does not decrease monotonically."""

import math


class BestIterate[T]:
    """Keeps the iterate with the smallest `excess`, or the latest one within the tolerance."""

    def __init__(self, initial: T) -> None:
        self.iterate = initial
        self.excess = math.inf

    def update(self, iterate: T, excess: float) -> bool:
        """Keep `iterate` if it is an improvement, and return whether it was kept.

        Among optimal iterates (`excess` <= 1) a later one is preferred, because it has been refined further.
        """
        improved = excess <= max(self.excess, 1.0)
        if improved:
            self.iterate = iterate
            self.excess = excess
        return improved
