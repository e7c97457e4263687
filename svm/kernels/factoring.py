"""The RBF kernel on binary features, as a product that needs no exponential per entry.

If every nonzero value of feature j is v[j], as in one-hot or bag-of-words data, then

    k(x, z) = exp(-gamma |x|^2) exp(-gamma |z|^2) prod(1 + expm1(2 gamma v[j]^2)),

where j ranges over the features that both x and z have. The other factors are 1, since a panel is zero there.
"""

import numpy as np

from svm.kernels.tiles import RBF, Formula, Points, SparseRows

_MIN_ROW_COUNT = 256  # a smaller matrix does not repay the conversion
_MAX_SCALED_NORM = 20.0  # of gamma |x|^2; products with exp(-2 * this) stay out of the subnormal range


def factor_points(formula: Formula, points: Points, feature_count: int) -> Points | None:
    """Return the operand of `FACTORED_RBF` for the Gram matrix of `points`, or None if there is none.

    Its data are the values of expm1 above, and its norms are exp(-gamma |x|^2).
    """
    rows, norms = points
    if formula.kind != RBF or not isinstance(rows, SparseRows) or len(norms) < _MIN_ROW_COUNT:
        return None
    scaled_norms = formula.gamma * norms.astype(np.float64)
    if not scaled_norms.max() <= _MAX_SCALED_NORM:
        return None
    values = np.zeros(feature_count + 1, rows.data.dtype)  # the last feature is the padding's
    for stop in (rows.indptr[_MIN_ROW_COUNT], None):  # the first rows reject most other data
        features, data = rows.indices[:stop].astype(np.intp), rows.data[:stop]
        values[features] = data
        if not np.array_equal(values[features], data):
            return None
    factors = np.expm1(2.0 * formula.gamma * values.astype(np.float64) ** 2).astype(values.dtype)
    return Points(rows._replace(data=factors[features]), np.exp(-scaled_norms).astype(norms.dtype))
