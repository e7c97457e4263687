"""Reader for the MATLAB files in which the Maros-Meszaros set is distributed."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array

from qpkit.errors import NotConvexError
from qpkit.io.compression import enforce_size_limit, inflate_chunks
from qpkit.io.files import FormatError, PathLike
from qpkit.io.qps_records import INFINITY
from qpkit.io.ranged_rows import RangedRows, expand_upper_triangle, validate_row_bounds
from qpkit.linalg.types import as_matrix
from qpkit.problem import QP, Names
from qpkit.validation.arrays import copy_matrix, to_vector

_INFINITY_THRESHOLD = INFINITY * (1 - 1e-9)  # the files contain sums such as 1e20 - 1e6
_HEADER_BYTES = 128
_COMPRESSED_TYPE = 15  # miCOMPRESSED


def read_mat(path: PathLike, *, two_sided: bool = False) -> QP:
    """Read the problem of minimising ``x'Px/2 + q'x + r`` subject to ``l <= Ax <= u`` from a MATLAB file.

    Parameters
    ----------
    path : str or os.PathLike
        A file with the arrays P, q, A, l and u, and optionally r. A bound of magnitude 1e20 is infinite.
    two_sided : bool, default False
        Whether a row with l < u stays one row, ``b <= Ax <= b_upper``, instead of one for each finite bound.

    Returns
    -------
    QP
        The problem. If the last rows of A are the identity matrix, they become variable bounds.

    Raises
    ------
    FormatError
        If the file is not a MATLAB file, exceeds the limit on decompressed size, or an array is missing or
        invalid.
    NotConvexError
        If P is not positive semidefinite.
    """
    from scipy.io import loadmat

    data = Path(path).read_bytes()
    try:
        for _ in enforce_size_limit(_inflate_elements(data), len(data)):  # loadmat has no limit
            pass
        arrays = loadmat(io.BytesIO(data), spmatrix=False)
    except Exception as error:  # loadmat has no single exception type for malformed input
        raise FormatError(path, None, f"cannot be read as a MATLAB file: {error}") from None
    if missing_names := [name for name in "PqAlu" if name not in arrays]:
        raise FormatError(path, None, f"required arrays are missing: {', '.join(missing_names)}")
    try:
        return _build_problem(arrays, Path(path).stem, two_sided)
    except NotConvexError:
        raise
    except ValueError as error:
        raise FormatError(path, None, str(error)) from None


def _inflate_elements(data: bytes) -> Iterator[bytes]:
    """Yield the decompressed chunks of the compressed elements of a level 5 MAT-file."""
    tag = struct.Struct("<II" if data[_HEADER_BYTES - 2 : _HEADER_BYTES] == b"IM" else ">II")
    offset = len(data) if 0 in data[:4] else _HEADER_BYTES  # a zero marks level 4, which is uncompressed
    while offset + tag.size <= len(data):
        element_type, size = tag.unpack_from(data, offset)
        offset += tag.size + size
        if element_type == _COMPRESSED_TYPE:
            yield from inflate_chunks(data[offset - size : offset])


def _build_problem(arrays: dict[str, Any], name: str, two_sided: bool) -> QP:
    P, M = (csr_array(as_matrix(copy_matrix(key, arrays[key]))) for key in "PA")
    q = to_vector("q", arrays["q"], M.shape[1])
    l, u = validate_row_bounds(arrays["l"], arrays["u"], M.shape[0], _INFINITY_THRESHOLD)
    n = len(q)
    m = M.shape[0] - n
    lb, ub = np.full(n, -np.inf), np.full(n, np.inf)
    if m >= 0 and not (M[m:] != eye_array(n)).nnz:
        lb, ub = l[m:], u[m:]
        M, l, u = M[:m], l[:m], u[:m]
    rows = RangedRows(l, u, two_sided)
    return QP(
        expand_upper_triangle(P),
        q,
        *rows.build_constraints(M),
        lb=lb,
        ub=ub,
        b_upper=rows.b_upper,
        constant=arrays.get("r", 0.0),
        names=Names(name),
    )
