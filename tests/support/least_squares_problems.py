"""Families of least-squares problems. Each generator takes (rng, m, n) and returns M and y."""

import numpy as np


def generate_design_matrix(rng, m, n, condition):
    """Return an m x n matrix with the condition number `condition`."""
    U, V = (np.linalg.qr(rng.standard_normal((size, min(m, n))))[0] for size in (m, n))
    return U * np.geomspace(1, 1 / condition, min(m, n)) @ V.T


def add_observations(rng, M, density=0.5, noise=0.01):
    """Return M, and noisy observations of a non-negative x in which the fraction `density` is nonzero."""
    m, n = M.shape
    return M, M @ (np.abs(rng.standard_normal(n)) * (rng.random(n) < density)) + noise * rng.standard_normal(
        m
    )


def generate_deconvolution(rng, m, n):
    return add_observations(
        rng, np.exp(-(((np.linspace(0, 1, m)[:, None] - np.linspace(0, 1, n)) / 0.02) ** 2))
    )


def generate_exponentials(rng, m, n):
    return add_observations(rng, np.exp(-np.linspace(0, 1, m)[:, None] * np.geomspace(0.1, 100, n)), 0.1)


FAMILIES = {
    "Gaussian": lambda rng, m, n: (rng.standard_normal((m, n)), rng.standard_normal(m)),
    "positive": lambda rng, m, n: add_observations(rng, rng.random((m, n)), noise=1),
    "interior": lambda rng, m, n: add_observations(rng, rng.standard_normal((m, n)), density=1),
    "sparse solution": lambda rng, m, n: add_observations(rng, rng.random((m, n)), 10 / n),
    "deconvolution": generate_deconvolution,
    "exponentials": generate_exponentials,
    "condition 1e10": lambda rng, m, n: add_observations(
        rng, generate_design_matrix(rng, m, n, 1e10), noise=1e-8
    ),
}
