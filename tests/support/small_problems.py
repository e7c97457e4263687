"""Hand-worked problems. Both have the solution x = (1, 2)."""

TWO_ROWS = {
    "G": [[2.0, 1.0], [1.0, 3.0]],
    "g": [-3.0, -5.0],
    "A": [[1.0, 2.0], [3.0, -1.0]],
    "b": [5.0, -4.0],
}
ALL_ARGUMENTS = TWO_ROWS | {"C": [[1.0, 1.0]], "d": [3.0], "lb": [0.0, 0.0], "ub": [9.0, 9.0]}
