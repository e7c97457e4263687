"""Batches of planted problems as arguments of `solve_stacked`, and finite differences of their solutions."""

import re

import numpy as np

from tests.support import two_sided_problems
from tests.support.paths import ROOT

NAMES = ("G", "g", "A", "b", "C", "d", "lb", "ub", "b_upper")
_STEP = 1e-6


def stack_problems(problems):
    return {name: np.stack([getattr(qp, name) for qp in problems]) for name in NAMES}


def generate_arguments(shared_names=(), size=4):
    """Return nearby problems in which a constraint of every kind is active, with `shared_names` shared."""
    rng = np.random.default_rng(0)
    qp = two_sided_problems.generate_optimal(1)[0]
    arguments = {}
    for name in NAMES:
        value = np.array(getattr(qp, name))
        noise = 1e-4 * rng.standard_normal((size, *value.shape))
        arguments[name] = (
            value if name in shared_names else value + (noise + noise.mT if name == "G" else noise)
        )
    return arguments


def assert_matches_finite_differences(compute_loss, arguments, gradients):
    """Compare each entry of the dict `gradients` with a central difference in a random direction."""
    rng = np.random.default_rng(1)
    for name, gradient in gradients.items():
        value = arguments[name]
        direction = rng.standard_normal(np.shape(value))
        direction = direction + direction.mT if name == "G" else direction
        above, below = (
            compute_loss(arguments | {name: value + step * direction}) for step in (_STEP, -_STEP)
        )
        expected = float(above - below) / (2 * _STEP)
        assert gradient.shape == np.shape(value) and abs(expected) > 1e-4, name
        np.testing.assert_allclose(
            (np.asarray(gradient) * direction).sum(), expected, rtol=1e-4, err_msg=name
        )


def generate_float32_hessians():
    """Return a singular G, float32 copies that are neither symmetric nor semidefinite, and costs."""
    rng = np.random.default_rng(0)
    F = rng.standard_normal((8, 10, 4))
    G = F @ F.mT
    rounded = (G * (1 + 1e-7 * rng.standard_normal(G.shape))).astype(np.float32)
    assert (rounded != rounded.mT).any() and np.linalg.eigvalsh(rounded.astype(np.float64)).min() < 0
    return G, rounded, rng.standard_normal((8, 10)).astype(np.float32)


def run_manual_example(library):
    """Run the block of docs/batches.md that imports `library`."""
    text = (ROOT / "docs" / "batches.md").read_text(encoding="utf-8")
    exec(re.search(rf"^```py\n(import {library}\n.*?)^```", text, re.MULTILINE | re.DOTALL)[1], {})
