"""An efficient frontier for 2 000 assets on 20 risk factors, whose covariance is never formed."""

import numpy as np

import qpkit

rng = np.random.default_rng(0)
asset_count, factor_count = 2000, 20
covariance = qpkit.LowRank(
    0.04 * rng.standard_normal((asset_count, factor_count)), rng.uniform(0.01, 0.09, asset_count)
)
returns = rng.normal(0.05, 0.03, asset_count)

# Minimise variance / 2 - risk_tolerance * return, fully invested, long only, with at most 2% in one asset.
solver = qpkit.Solver(qpkit.QP(covariance, np.zeros(asset_count), C=np.ones(asset_count), d=1, lb=0, ub=0.02))
frontier = []
print("tolerance  return    risk  holdings")
for risk_tolerance in np.geomspace(0.001, 1, 7):
    solver.update(g=-risk_tolerance * returns)
    solution = solver.solve()
    assert solution.status == "optimal"
    weights = solution.x
    expected_return = returns @ weights
    risk = np.sqrt(weights @ (covariance @ weights))
    frontier.append((expected_return, risk))
    print(f"{risk_tolerance:9.3f}  {expected_return:6.2%}  {risk:6.2%}  {np.count_nonzero(weights > 1e-9):8}")

assert (np.diff(frontier, axis=0) > 0).all()  # return and risk both increase
