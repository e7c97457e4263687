"""`solve_stacked`: many dense problems of one shape, as arrays with a leading batch axis."""
