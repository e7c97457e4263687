"""Certificates recomputed in NumPy, independently of qpkit's verification."""

import numpy as np

BACKWARD_ERROR = 1e-10  # of the largest absolute sum; the manual promises 1e-12 of each sum's own terms


def assert_farkas_certificate(qp, certificate):
    lam, mu, lam_lb, lam_ub = certificate
    lam_upper = certificate.lam_upper
    assert min(lam.min(initial=0), lam_upper.min(initial=0), lam_lb.min(), lam_ub.min()) >= 0
    combination = qp.A.T @ (lam - lam_upper) + qp.C.T @ mu + lam_lb - lam_ub
    absolute_sums = abs(qp.A).T @ (lam + lam_upper) + abs(qp.C).T @ abs(mu) + lam_lb + lam_ub
    assert abs(combination).max() <= BACKWARD_ERROR * absolute_sums.max()
    pairs = (qp.b, lam), (qp.d, mu), (qp.lb, lam_lb), (-qp.ub, lam_ub), (-qp.b_upper, lam_upper)
    assert sum(rhs[multipliers != 0] @ multipliers[multipliers != 0] for rhs, multipliers in pairs) > 0


def assert_ray_certificate(qp, ray):
    size = abs(ray) + 1e-4 * (ray != 0)
    G = qp.G if hasattr(qp.G, "nnz") else np.asarray(qp.G)
    root_diagonal = np.sqrt(G.diagonal())
    assert (abs(G @ ray) <= BACKWARD_ERROR * root_diagonal * (root_diagonal @ size)).all()
    assert (qp.A @ ray >= -BACKWARD_ERROR * (abs(qp.A) @ size))[np.isfinite(qp.b)].all()
    assert (qp.A @ ray <= BACKWARD_ERROR * (abs(qp.A) @ size))[np.isfinite(qp.b_upper)].all()
    assert (abs(qp.C @ ray) <= BACKWARD_ERROR * (abs(qp.C) @ size)).all()
    assert (ray[np.isfinite(qp.lb)] >= 0).all() and (ray[np.isfinite(qp.ub)] <= 0).all()
    assert qp.g @ ray < 0
