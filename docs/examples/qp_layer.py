"""Train a small network whose last layer is a QP, so that every output is a feasible allocation."""

import torch

import qpkit

torch.manual_seed(0)
feature_count, asset_count, max_weight = 5, 8, 0.4


def allocate(scores):
    """Return the weights nearest to `scores` that sum to 1 and lie between 0 and `max_weight`."""
    identity, ones = torch.eye(asset_count), torch.ones(asset_count)
    return qpkit.interop.torch.solve(identity, -scores, C=ones, d=1, lb=0, ub=max_weight)


features = torch.randn(512, feature_count)
targets = allocate(features @ torch.randn(feature_count, asset_count) / 8)
network = torch.nn.Sequential(
    torch.nn.Linear(feature_count, 32), torch.nn.Tanh(), torch.nn.Linear(32, asset_count)
)
optimiser = torch.optim.Adam(network.parameters(), lr=0.01)

losses = []
for epoch in range(100):
    weights = allocate(network(features))
    loss = (weights - targets).square().sum(dim=1).mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    losses.append(loss.item())
    if epoch % 20 == 0:
        print(f"epoch {epoch:3d}  loss {losses[-1]:.5f}")

assert losses[-1] < losses[0] / 50
assert torch.allclose(weights.sum(dim=1), torch.ones(512)) and weights.max() <= max_weight
