"""What the PyTorch and JAX functions share."""

import numpy as np
from numpy.typing import NDArray

from qpkit.solution import Status
from qpkit.stacked.solution import StackedSolution


def require_optimal(result: StackedSolution) -> None:
    """Raise ValueError unless every problem is optimal."""
    if len(failed := np.flatnonzero(result.status != Status.optimal.value)):
        raise ValueError(
            f"problem {failed[0]} is {result.status[failed[0]]}, so it has no derivative "
            f"({len(failed)} of {len(result)} problems are not optimal)"
        )


def require_defined(is_defined: NDArray[np.bool_], dx: NDArray[np.floating]) -> None:
    """Raise ValueError if a problem has no derivative. A non-finite `dx` propagates as NaN instead."""
    if len(failed := np.flatnonzero(~is_defined & np.isfinite(dx).all(axis=-1))):
        raise ValueError(f"problem {failed[0]} has no derivative: the loss uses a non-unique part of x")
