"""LIBSVM data files, parsed by scikit-learn's reader."""

import io

import numpy as np
from scipy.sparse import csr_array
from sklearn.datasets import load_svmlight_file

from qpkit.io import FormatError, quote_text, read_text
from qpkit.io.files import PathLike
from qpkit.linalg.types import Floats, Indices

INT32_LIMIT = 2**31
"""The exclusive upper bound of LIBSVM's indices, labels and counts, which are C ints."""

_MAX_INDEX_DIGITS = 19  # those of an int64; int() itself rejects very long strings


def read_data(
    path: PathLike, n_features: int | None = None, *, zero_based: bool = False
) -> tuple[csr_array, Floats]:
    r"""Read a LIBSVM data file.

    Parameters
    ----------
    path : str or path-like
        The file, which may be compressed with gzip, bzip2 or xz.
    n_features : int, optional
        The number of columns of `X`. By default, the largest index in the file determines it.
    zero_based : bool, default=False
        Whether the first column has index 0 instead of 1.

    Returns
    -------
    X : scipy.sparse.csr_array of shape (n_samples, n_features)
        The samples.
    y : ndarray of shape (n_samples,)
        The labels or regression targets.

    Raises
    ------
    FormatError
        If the file is malformed or empty. The error gives the line and the cause.
    ValueError
        If the file has more than `n_features` features.

    Examples
    --------
    >>> import pathlib, tempfile, svm
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "train.txt")
    ...     _ = path.write_text("+1 1:2 3:1\n-1 2:4\n")
    ...     X, y = svm.io.read_data(path)
    >>> X.toarray().tolist(), y.tolist()
    ([[2.0, 0.0, 1.0], [0.0, 4.0, 0.0]], [1.0, -1.0])
    """
    X, y = parse_rows(path, read_text(path), 1, zero_based)
    if not len(y):
        raise FormatError(path, None, "the file has no rows")
    return pad_columns(X, n_features), y


def pad_columns(X: csr_array, n_features: int | None) -> csr_array:
    """Append the trailing zero columns that the format omits, up to `n_features`."""
    if n_features is None:
        return X
    if n_features < X.shape[1]:
        raise ValueError(f"n_features is {n_features}, but the file has {X.shape[1]} features")
    return csr_array((X.data, X.indices, X.indptr), shape=(X.shape[0], n_features))


def align_columns(*matrices: csr_array) -> tuple[Indices, list[csr_array]]:
    """Give `matrices` the same columns. Return the original index of each column, and the new matrices.

    If there are more columns than stored entries, as with hashed features, unused columns are removed.
    """
    column_count = max(X.shape[1] for X in matrices)
    if column_count <= sum(len(X.indices) for X in matrices):
        return np.arange(column_count), [pad_columns(X, column_count) for X in matrices]
    used_columns = np.unique(np.concatenate([[0], *(X.indices for X in matrices)]))
    return used_columns, [
        csr_array((X.data, used_columns.searchsorted(X.indices), X.indptr), (X.shape[0], len(used_columns)))
        for X in matrices
    ]


def parse_rows(path: PathLike, text: str, first_line: int, zero_based: bool) -> tuple[csr_array, Floats]:
    """Return the samples and targets in `text`, which starts at line `first_line` of the file `path`."""
    try:
        return _parse_text(text, zero_based)
    except (ValueError, OverflowError) as error:
        cause = error
    lines = text.split("\n")
    while len(lines) > 1:  # scikit-learn reports no line number, so bisect for the first invalid line
        middle = len(lines) // 2
        try:
            _parse_text("\n".join(lines[:middle]), zero_based)
        except (ValueError, OverflowError) as error:
            cause = error
            lines = lines[:middle]
        else:
            lines = lines[middle:]
            first_line += middle
    raise FormatError(path, first_line, _diagnose_line(lines[0], zero_based) or str(cause))


def _parse_text(text: str, zero_based: bool) -> tuple[csr_array, Floats]:
    X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=zero_based)
    if not (np.isfinite(X.data).all() and np.isfinite(y).all()):
        raise ValueError("a value is not a finite number")
    index_dtype = np.int32 if X.nnz < INT32_LIMIT else np.int64  # scikit-learn's estimators require int32
    return csr_array((X.data, X.indices.astype(index_dtype), X.indptr.astype(index_dtype)), shape=X.shape), y


def _diagnose_line(line: str, zero_based: bool) -> str | None:
    """Return a specific error message for a line that scikit-learn rejected, or None."""
    label, *entries = line.partition("#")[0].split() or [""]
    if not _is_finite_number(label):
        return f"expected a numeric label at the start of the row, found {quote_text(label)}"
    previous_index = -1
    for entry in entries:
        index, _, value = entry.partition(":")
        if index == "qid":
            continue
        if not (index.isdecimal() and len(index) <= _MAX_INDEX_DIGITS and _is_finite_number(value)):
            return f"expected index:value with a finite value, found {quote_text(entry)}"
        if int(index) == 0 and not zero_based:
            return "indices start at 1; pass zero_based=True for a file in which they start at 0"
        if int(index) <= previous_index:
            return f"indices must be strictly increasing, but {index} follows {previous_index}"
        previous_index = int(index)
    return f"index {previous_index} is too large" if previous_index >= INT32_LIMIT - 1 else None


def _is_finite_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
