"""SciPy's BLAS, for compiled code.

Each routine takes the Fortran arguments in order: a character flag as one of the constants below, integers
and floats by value, and arrays by their first element. BLAS is column-major, so it reads a C-ordered array as
its transpose.
"""

from qpkit.jit.fortran import bind_routine

LOWER = ord("L")
NOT_TRANSPOSED = ord("N")
TRANSPOSED = ord("T")

dgemm = bind_routine("scipy.linalg.cython_blas", "dgemm")
dsyrk = bind_routine("scipy.linalg.cython_blas", "dsyrk")
