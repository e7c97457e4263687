"""`svm scale`: scaling of features and targets, with the options and output of LIBSVM's svm-scale."""

import argparse
import sys
import warnings
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from qpkit.cli import check_output_path
from qpkit.io import open_output
from qpkit.linalg.types import Floats
from svm.io.data_file import align_columns, read_data
from svm.io.range_file import Interval, Scaling, format_scaling, parse_range_file


def run_scale(options: argparse.Namespace) -> int:
    """Write the scaled data to standard output, and return the exit code."""
    X, y = read_data(options.data, zero_based=True)
    feature_ranges = _compute_feature_ranges(X)
    y_range = (float(y.min()), float(y.max()))
    scaling = Scaling((options.lower, options.upper), feature_ranges, options.y_limits, y_range)
    if options.restore:
        restored = parse_range_file(options.restore)
        scaling = (
            restored if restored.y_limits else restored._replace(y_limits=options.y_limits, y_range=y_range)
        )
        if unknown := sorted(feature_ranges.keys() - scaling.feature_ranges.keys()):
            warnings.warn(
                f"features of {options.data} that {options.restore} lacks are scaled to 0: "
                f"{len(unknown)} in all, the first with index {unknown[0]}",
                stacklevel=1,
            )
    if options.save:
        check_output_path(options.save, options.data)
        with open_output(options.save) as stream:
            stream.writelines(format_scaling(scaling))
    if scaling.y_limits and scaling.y_range:
        y = _scale_values(y, *scaling.y_range, scaling.y_limits)
    if (entry_count := _write_rows(X, y, scaling)) > X.nnz:
        warnings.warn(
            f"scaling increased the number of nonzeros from {X.nnz} to {entry_count}; "
            "for sparse non-negative features, use -l 0",
            stacklevel=1,
        )
    return 0


def _compute_feature_ranges(X: csr_array) -> dict[int, Interval]:
    """Return the minimum and maximum of each feature that is not constant. Omitted entries count as zero."""
    indices, (X,) = align_columns(X)
    ranges = zip(X.min(axis=0).toarray().tolist(), X.max(axis=0).toarray().tolist())
    return {
        j: (minimum, maximum) for j, (minimum, maximum) in zip(indices.tolist(), ranges) if minimum < maximum
    }


def _scale_values(values: Floats, minimum: Any, maximum: Any, limits: Interval) -> Floats:
    """Map [minimum, maximum] to `limits`, with exact end points."""
    lower, upper = limits
    with np.errstate(all="ignore"):
        scaled = lower + (upper - lower) * (values - minimum) / (maximum - minimum)
    scaled = np.where(values == minimum, lower, np.where(values == maximum, upper, scaled))
    if not (is_finite := np.isfinite(scaled)).all():
        raise ValueError(f"the value {values[is_finite.argmin()]:g} is not finite after scaling")
    return scaled


def _write_rows(X: csr_array, y: Floats, scaling: Scaling) -> int:
    """Print the rows with scaled features, and return the number of entries printed."""
    ranges = {j: interval for j, interval in scaling.feature_ranges.items() if interval[0] < interval[1]}
    indices = np.array(list(ranges), dtype=np.int64)
    minima, maxima = np.reshape(list(ranges.values()), (-1, 2)).T
    has_range = np.isin(X.indices, indices)
    positions = indices.searchsorted(X.indices[has_range])
    values = np.zeros(len(X.data))
    values[has_range] = _scale_values(X.data[has_range], minima[positions], maxima[positions], scaling.limits)
    # An omitted entry is zero, which need not scale to zero.
    scaled_zeros = _scale_values(np.zeros(len(indices)), minima, maxima, scaling.limits)
    defaults = {j: value for j, value in zip(ranges, scaled_zeros.tolist()) if value}
    entry_count = 0
    for target, start, stop in zip(y.tolist(), X.indptr, X.indptr[1:]):
        row = defaults | dict(zip(X.indices[start:stop].tolist(), values[start:stop].tolist()))
        tokens = [f"{j}:{value:g} " for j, value in sorted(row.items()) if value]
        sys.stdout.write(f"{target:.17g} {''.join(tokens)}\n")
        entry_count += len(tokens)
    return entry_count
