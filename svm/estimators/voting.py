"""Max-wins voting over one-vs-one decision values, with scikit-learn's tie-breaking scores.

As in scikit-learn, a pair's value is positive for its first class, except in a two-class model.
"""

import numpy as np

from qpkit.jit.decorators import compiled
from qpkit.linalg.types import Floats


@compiled(_nrt=False)
def _accumulate_votes(values: Floats, votes: Floats, confidences: Floats) -> None:
    class_count = votes.shape[1]
    for row in range(len(values)):
        pair = 0
        for first in range(class_count):
            start = first + 1
            pair_values = values[row, pair : pair + class_count - start]
            second_votes, second_confidences = votes[row, start:], confidences[row, start:]
            win_count = 0
            total = 0.0
            for k in range(len(pair_values)):
                value = pair_values[k]
                win_count += value >= 0.0
                total += value
                second_votes[k] += 1.0 if value < 0.0 else 0.0
                second_confidences[k] -= value
            votes[row, first] += win_count
            confidences[row, first] += total
            pair += len(pair_values)


def _compute_votes_and_confidences(values: Floats, class_count: int) -> tuple[Floats, Floats]:
    votes, confidences = np.zeros((2, len(values), class_count))
    _accumulate_votes(np.ascontiguousarray(-values if class_count == 2 else values), votes, confidences)
    return votes, confidences


def count_votes(values: Floats, class_count: int) -> Floats:
    """Return the number of pairs that each class wins."""
    return _compute_votes_and_confidences(values, class_count)[0]


def compute_class_scores(values: Floats, class_count: int) -> Floats:
    """Return each class's votes plus its summed decision values, mapped into (-1/3, 1/3) to break ties."""
    votes, confidences = _compute_votes_and_confidences(values, class_count)
    return votes + confidences / (3 * (np.abs(confidences) + 1))
