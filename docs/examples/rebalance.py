"""Rebalance a portfolio under a factor model, with a range on each sector and a cost on turnover."""

import numpy as np

import qpkit

rng = np.random.default_rng(0)
asset_count, sector_count = 60, 5
min_sector_weight, max_sector_weight = 0.12, 0.25
exposures = rng.normal(size=(asset_count, 3))
factor_covariance = np.array([[0.04, 0.01, 0], [0.01, 0.02, 0], [0, 0, 0.01]])
risk = qpkit.LowRank(exposures, rng.uniform(0.05, 0.2, asset_count), covariance=factor_covariance)
sectors = np.arange(asset_count) % sector_count
expected_returns = rng.normal(0.05, 0.01, asset_count) + 0.01 * sectors
holdings = np.full(asset_count, 1 / asset_count)

# The first equality is the budget. The others, x = holdings, become the cost of trading.
qp = qpkit.QP(
    risk,
    -expected_returns,
    A=sectors == np.arange(sector_count)[:, None],
    b=min_sector_weight,
    b_upper=max_sector_weight,
    C=np.vstack([np.ones(asset_count), np.eye(asset_count)]),
    d=np.append(1, holdings),
    lb=0,
    ub=0.08,
)

turnovers = []
for cost in (0.001, 0.01, 0.1):
    relaxed = qpkit.relax(qp, equalities=np.append(np.inf, np.full(asset_count, cost)))
    result = relaxed.recover(qpkit.solve(relaxed.problem))
    assert result.status == "optimal"
    turnovers.append(np.abs(result.violations.equalities).sum())
    sector_weights = qp.A @ result.x
    assert (
        min_sector_weight - 1e-8 <= sector_weights.min() <= sector_weights.max() <= max_sector_weight + 1e-8
    )
    print(f"cost {cost:5.3f}  turnover {turnovers[-1]:5.3f}  sectors {sector_weights.round(3)}")

assert turnovers[0] > turnovers[1] > 1e-6 > turnovers[2]
