"""Signal and image processing."""

import numpy as np

from tests.support.applications.model import Model, build_difference_matrix, build_grid_gradient
from tests.support.applications.statistics import generate_signal


def _build_denoising(signal, differences, penalty):
    model = Model()
    estimate = model.add_variables(len(signal), cost=-signal, curvature=1)
    model.add_absolute_value({estimate: differences}, differences.shape[0], penalty)
    return model.build()


def build_linear_trend_filter(size):
    return _build_denoising(generate_signal(size), build_difference_matrix(size, 2), 0.15 * size)


def build_quadratic_trend_filter(size):
    return _build_denoising(generate_signal(size), build_difference_matrix(size, 3), 2.0 * size)


def build_trend_filter_dual(size):
    D = build_difference_matrix(size, 2)
    model = Model()
    model.add_variables(size - 2, cost=-(D @ generate_signal(size)), curvature=D @ D.T, lb=-50, ub=50)
    return model.build()


def build_image_denoising(side):
    """Anisotropic total variation."""
    x, y = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    image = (x * x + y * y < 0.4) + 0.5 * (x > 0.3) + np.random.default_rng(0).normal(0, 0.2, x.shape)
    return _build_denoising(image.ravel(), build_grid_gradient(side), 0.2)


def build_deconvolution(size):
    """Non-negative least squares with a Gaussian blur, through its normal equations."""
    rng = np.random.default_rng(0)
    blur = np.exp(-(((np.linspace(0, 1, 2 * size)[:, None] - np.linspace(0, 1, size)) / 0.02) ** 2))
    blur[blur < 1e-30] = 0.0
    observed = blur @ np.maximum(rng.standard_normal(size), 0) + rng.normal(0, 0.01, 2 * size)
    model = Model()
    model.add_variables(size, cost=-observed @ blur, curvature=blur.T @ blur, lb=0)
    return model.build(dense=True)


def build_filter_design(tap_count):
    """A least-squares low-pass filter with limits on its ripple."""
    transition = 8 / tap_count
    bands = np.linspace(0, 1, 4 * tap_count), np.linspace(1 + transition, np.pi, 8 * tap_count)
    passband, stopband = (np.cos(np.outer(band, np.arange(tap_count))) for band in bands)
    model = Model()
    hessian = passband.T @ passband + stopband.T @ stopband
    taps = model.add_variables(tap_count, cost=-passband.sum(axis=0), curvature=hessian)
    model.add_inequalities({taps: passband}, 0.985, 1.015)
    model.add_inequalities({taps: stopband}, -0.008, 0.008)
    return model.build(dense=True)


def build_basis_pursuit(size):
    rng = np.random.default_rng(0)
    sensing = rng.standard_normal((size // 3, size))
    model = Model()
    positive, negative = (model.add_variables(size, cost=1, lb=0) for _ in range(2))
    signal = rng.standard_normal(size) * (np.arange(size) % 15 == 0)
    model.add_equalities({positive: sensing, negative: -sensing}, sensing @ signal)
    return model.build()
