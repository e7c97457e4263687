"""Small QPS files, and an exact comparison of two problems."""

import numpy as np
from scipy.sparse import issparse

# minimise x^2 + xy + 1.5y^2 - 3x - 5y + 7 with x + 2y >= 5 and y - 3x <= 4: x = (1, 2), objective 3
FREE_FORMAT = """\
NAME plain
ROWS
 N cost
 G demand
 L slope
COLUMNS
 x cost -3 demand 1
 x slope -3
 y cost -5 demand 2
 y slope 1
RHS
 rhs demand 5 slope 4
 rhs cost -7
BOUNDS
 FR bnd x
 UP bnd y 10
QUADOBJ
 x x 2
 x y 1
 y y 3
ENDATA
"""

FIXED_FORMAT = """\
NAME          plain
* names contain spaces, and one set has no name
ROWS
 N  the cost
 G  demand 1
 L  slope
COLUMNS
    x 1       the cost           -3.   demand 1            1.           00000070
    x 1       slope              -3.   $ a remark
    y         the cost           -5.   demand 1            2.
    y         slope               1.
RHS
    set 1     demand 1            5.   slope               4.
    set 1     the cost           -7.
BOUNDS
 FR           x 1
 UP           y                  10.
QUADOBJ
    x 1       x 1                 2.   y                   1.
    y         y                   3.
ENDATA
"""

ALL_SECTIONS = """\
NAME everything
OBJSENSE
    MAX
OBJNAME profit
ROWS
 N unused
 N profit
 G g
 L l
 E e
 E wide
COLUMNS
 a profit 1 g 1
 a unused 9 e 1
 b profit 2 l 1
 c wide 1 e 1
RHS
 rhs profit -4 g 1
 rhs l 2 e 5
 rhs wide 4 unused 8
RANGES
 rng g 2 wide -1
BOUNDS
 MI bnd a
 LO bnd b -1
 PL bnd b
 UP bnd c 7
QMATRIX
 a a -2
 a b 1
 b a 1
 b b -2
ENDATA
"""


def get_dense_arrays(problem):
    arrays = {name: getattr(problem, name) for name in ("G", "g", "A", "b", "C", "d", "lb", "ub", "constant")}
    return {name: value.toarray() if issparse(value) else np.asarray(value) for name, value in arrays.items()}


def assert_problems_equal(actual, expected):
    np.testing.assert_equal(
        *(
            {name: array + 0.0 for name, array in get_dense_arrays(problem).items()}
            for problem in (actual, expected)
        )
    )
