"""Pairwise coupling: class probabilities from the probabilities of class pairs.

This is the second method of Wu, Lin and Weng (2004), "Probability estimates for multi-class classification
by pairwise coupling".
"""

import math

import numpy as np
from scipy.special import expit

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.types import Floats

# These three are LIBSVM's, so that a model file gives the same probabilities in both libraries.
_MIN_PAIR_PROBABILITY = 1e-7
_TOLERANCE = 0.005  # divided by the number of classes
_MAX_ITERATIONS = 100  # or the number of classes, if that is larger


@subroutine()
def _fill_coupling_matrix(pair_probabilities: Floats, Q: Floats) -> None:
    """Fill Q so that p'Qp is the sum over pairs of ((1 - r) p[i] - r p[j])^2, with r = P(i | i or j)."""
    pair = 0
    for i in range(len(Q)):
        Q[i, i] = 0.0
    for i in range(len(Q)):
        for j in range(i + 1, len(Q)):
            r = min(max(pair_probabilities[pair], _MIN_PAIR_PROBABILITY), 1 - _MIN_PAIR_PROBABILITY)
            Q[i, i] += (1 - r) ** 2
            Q[j, j] += r**2
            Q[i, j] = Q[j, i] = -r * (1 - r)
            pair += 1


@subroutine(simd=True)
def _minimise_on_simplex(Q: Floats, p: Floats, Qp: Floats) -> None:
    """Minimise p'Qp subject to sum(p) = 1 by coordinate updates. At the optimum all of Qp equals p'Qp."""
    class_count = len(p)
    for i in range(class_count):
        p[i] = 1 / class_count
    for _ in range(max(_MAX_ITERATIONS, class_count)):
        pQp = 0.0
        for i in range(class_count):
            row_sum = 0.0
            for j in range(class_count):
                row_sum += Q[i, j] * p[j]
            Qp[i] = row_sum
            pQp += p[i] * row_sum
        max_error = 0.0
        for i in range(class_count):
            max_error = max(max_error, math.fabs(Qp[i] - pQp))
        if max_error < _TOLERANCE / class_count:
            return
        for i in range(class_count):
            step = (pQp - Qp[i]) / Q[i, i]
            normaliser = 1 / (1 + step)
            pQp = (pQp + step * (step * Q[i, i] + 2 * Qp[i])) * normaliser * normaliser
            p[i] += step
            for j in range(class_count):
                Qp[j] = (Qp[j] + step * Q[i, j]) * normaliser
                p[j] *= normaliser


@compiled(_nrt=False)
def _couple_rows(pair_probabilities: Floats, out: Floats, Q: Floats, Qp: Floats) -> None:
    for row in range(len(pair_probabilities)):
        _fill_coupling_matrix(pair_probabilities[row], Q)
        _minimise_on_simplex(Q, out[row], Qp)


def couple_probabilities(values: Floats, slope: Floats, offset: Floats, class_count: int) -> Floats:
    """Return the class probabilities that best match each pair's 1 / (1 + exp(slope * value + offset)).

    As in scikit-learn, the decision value of a two-class model is positive for the second class.
    """
    if class_count == 2:
        return expit((offset - slope * values) * (-1, 1))
    out = np.empty((len(values), class_count))
    pair_probabilities = np.ascontiguousarray(expit(-(slope * values + offset)))
    _couple_rows(pair_probabilities, out, np.empty((class_count, class_count)), np.empty(class_count))
    return out
