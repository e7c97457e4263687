"""`svm grid`: the search over C and gamma of LIBSVM's grid.py, with its order of points and its output."""

import argparse
import contextlib
import itertools
import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

import svm
from qpkit.cli import check_output_path
from qpkit.io import FormatError, open_output, quote_text, read_text
from qpkit.linalg.types import Floats
from svm.cli.folds import build_folds, is_constant_fold, predict_out_of_fold
from svm.cli.train import prepare_training

type Point = tuple[Any, Any]
"""The base-2 logarithms of C and gamma. None leaves that parameter at its default."""

_NUMBER = r"(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)"
_RESULT_LINE = re.compile(rf"(?:log2c={_NUMBER}\s+)?(?:log2g={_NUMBER}\s+)?rate={_NUMBER}")


def run_grid(options: argparse.Namespace) -> int:
    """Print the cross-validated accuracy of each point, and then the best C, gamma and accuracy."""
    points = _order_points(options.log2c, options.log2g)
    default_path = f"{Path(options.data).name}.out"
    output_path = options.output or default_path
    resumed = {} if options.resume is None else _read_results(options.resume or default_path, points[0])
    estimator, X, y, _ = prepare_training(options)
    with contextlib.ExitStack() as stack:
        if output_path != "null":  # opened first, so that an invalid path fails before the search
            check_output_path(output_path, options.data)
            stream = stack.enter_context(open_output(output_path))
        rates = _compute_rates(estimator, X, y, [p for p in points if p not in resumed], options.fold_count)
        if output_path != "null":
            if options.resume is not None and os.path.isfile(output_path):
                stream.writelines(f"{line}\n" for line in read_text(output_path).splitlines())
            for point, rate in rates.items():
                print(*_format_fields(("log2c=", "log2g="), point), f"rate={rate}", file=stream)
    _print_results(resumed, rates)
    return 0


def _order_by_bisection(values: list[Any]) -> list[Any]:
    """Return the middle value, followed alternately by those of the two halves in the same order."""
    if not values:
        return []
    middle = len(values) // 2
    halves = _order_by_bisection(values[:middle]), _order_by_bisection(values[middle + 1 :])
    return [values[middle], *(x for pair in itertools.zip_longest(*halves) for x in pair if x is not None)]


def _order_points(log2c: list[Any], log2g: list[Any]) -> list[Point]:
    """Return the grid from coarse to fine, refining both axes in proportion. The order breaks ties."""
    log2c, log2g = _order_by_bisection(log2c), _order_by_bisection(log2g)

    def compute_rank(indices: tuple[int, int]) -> tuple[tuple[float, int], int]:
        i, j = indices
        return max((i / len(log2c), 1), (j / len(log2g), 0)), i + j

    index_pairs = itertools.product(range(len(log2c)), range(len(log2g)))
    return [(log2c[i], log2g[j]) for i, j in sorted(index_pairs, key=compute_rank)]


def _read_results(path: str, grid_point: Point) -> dict[Point, float]:
    """Return the accuracies in an output file, which must vary the same parameters as `grid_point`."""
    rates = {}
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if "rate=" not in line:
            continue
        match = _RESULT_LINE.fullmatch(line.strip())
        if not match or [x is None for x in match.groups()[:2]] != [x is None for x in grid_point]:
            raise FormatError(path, line_number, f"expected a result of this grid, found {quote_text(line)}")
        log2c, log2g = (text and float(text) for text in match.groups()[:2])
        rates[log2c, log2g] = float(match[3])
    return rates


def _compute_rates(
    estimator: Any, X: Any, y: Floats, points: list[Point], fold_count: int
) -> dict[Point, float]:
    """Return the percentage of correct predictions at each point, rounded as svm-train prints it."""
    defaults = getattr(estimator, "C", 1.0), estimator.gamma
    pairs = [
        tuple(default if x is None else 2.0**x for x, default in zip(point, defaults)) for point in points
    ]
    Cs, gammas = (sorted({pair[axis] for pair in pairs}) for axis in (0, 1))
    if not points:
        return {}
    if isinstance(estimator, svm.SVC):
        counts = _count_correct_predictions(estimator, X, y, Cs, gammas, fold_count)
    else:  # nu-SVC and one-class models have no C
        models = (clone(estimator).set_params(gamma=gamma) for gamma in gammas)
        counts = np.array([(predict_out_of_fold(model, X, y, fold_count) == y).sum() for model in models])
    rates = np.broadcast_to(100 * counts / len(y), (len(Cs), len(gammas)))
    return {
        point: float(f"{rates[Cs.index(C), gammas.index(gamma)]:g}")
        for point, (C, gamma) in zip(points, pairs)
    }


def _count_correct_predictions(
    estimator: Any, X: Any, y: Floats, Cs: list[float], gammas: list[float], fold_count: int
) -> Floats:
    """Return the number of correct out-of-fold predictions, with a row for each C and a column per gamma."""
    if estimator.kernel in ("linear", "precomputed"):
        gammas = gammas[:1]
    counts = np.zeros(len(Cs) * len(gammas))
    folds = []
    for train_rows, test_rows in build_folds(estimator, y, fold_count):
        if is_constant_fold(estimator, y, train_rows):
            counts += (y[test_rows] == y[train_rows[0]]).sum()
        else:
            folds.append((train_rows, test_rows))
    if folds:
        parameters = {
            name: value for name, value in estimator.get_params().items() if name not in ("C", "gamma")
        }
        results = svm.SVCCV(Cs=Cs, gammas=gammas, cv=folds, **parameters).fit(X, y).cv_results_
        for index, (_, test_rows) in enumerate(folds):
            counts += np.round(results[f"split{index}_test_score"] * len(test_rows))
    return counts.reshape(len(Cs), len(gammas))


def _format_fields(prefixes: tuple[str, str], values: Point) -> list[str]:
    return [f"{prefix}{value}" for prefix, value in zip(prefixes, values) if value is not None]


def _print_results(resumed: dict[Point, float], computed: dict[Point, float]) -> None:
    best_point: Point = (None, None)
    best_parameters: Any = best_point
    best_rate = -math.inf
    for point, rate in (resumed | computed).items():
        if rate > best_rate or (rate == best_rate and point[1] == best_point[1] and point[0] < best_point[0]):
            best_point, best_rate = point, rate
            best_parameters = [None if exponent is None else 2.0**exponent for exponent in point]
        best = ", ".join([*_format_fields(("c=", "g="), best_parameters), f"rate={best_rate}"])
        print(
            "[resumed]" if point in resumed else "[local]",
            *_format_fields(("", ""), point),
            rate,
            f"(best {best})",
        )
    print(*_format_fields(("", ""), best_parameters), best_rate)
