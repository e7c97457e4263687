"""The Hessian G as an operator: dense, sparse, low-rank, block-diagonal, or a view of another."""
