"""Constraints on the parameters of the estimators and formulations."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from svm.devices.dispatch import is_device_name
from svm.errors import ParameterError


class Constraint(NamedTuple):
    """A predicate on a value, and the description that follows "must be" in the error message."""

    is_satisfied_by: Callable[[Any], Any]
    description: str

    def __or__(self, other: Constraint) -> Constraint:
        return Constraint(
            lambda value: self.is_satisfied_by(value) or other.is_satisfied_by(value),
            f"{self.description} or {other.description}",
        )


def allow_real(predicate: Callable[[Any], bool], description: str) -> Constraint:
    """Allow the real numbers that satisfy `predicate`."""
    return Constraint(
        lambda value: isinstance(value, (float, int, numbers.Real)) and predicate(value), description
    )


def allow_integer(predicate: Callable[[Any], bool], description: str) -> Constraint:
    """Allow the integers that satisfy `predicate`."""
    return Constraint(
        lambda value: isinstance(value, (int, numbers.Integral)) and predicate(value), description
    )


def allow_strings(*options: str) -> Constraint:
    """Allow the strings in `options`."""
    return Constraint(
        lambda value: isinstance(value, str) and value in options, " or ".join(map(repr, options))
    )


def allow_instance(types: type | tuple[type, ...], description: str) -> Constraint:
    """Allow the instances of `types`."""
    return Constraint(lambda value: isinstance(value, types), description)


NONE = allow_instance(type(None), "None")
BOOLEAN = allow_instance((bool, np.bool_), "True or False")
POSITIVE = allow_real(lambda value: 0 < value < math.inf, "a finite positive number")
NON_NEGATIVE = allow_real(lambda value: 0 <= value < math.inf, "a finite non-negative number")
POSITIVE_INTEGER = allow_integer(lambda value: value > 0, "a positive integer")
NON_NEGATIVE_INTEGER = allow_integer(lambda value: value >= 0, "a non-negative integer")

CONSTRAINTS = {
    "C": allow_real(lambda value: value > 0, "a positive number"),
    "backend": allow_instance(str, "a backend name")
    | Constraint(lambda value: hasattr(value, "refusal"), "a Backend"),
    "break_ties": BOOLEAN,
    "cache_size": POSITIVE,
    "class_weight": NONE | allow_instance(Mapping, "a dict") | allow_strings("balanced"),
    "coef0": allow_real(math.isfinite, "a finite number"),
    "decision_function_shape": allow_strings("ovr", "ovo"),
    "degree": NON_NEGATIVE_INTEGER,
    "device": Constraint(is_device_name, "'cpu', 'cuda', 'cuda:N' with a GPU index N, or 'dask'"),
    "epsilon": NON_NEGATIVE,
    "fit_intercept": BOOLEAN,
    "gamma": allow_strings("scale", "auto") | NON_NEGATIVE,
    "intercept_scaling": POSITIVE,
    "kernel": allow_strings("rbf", "linear", "poly", "laplacian", "sigmoid", "precomputed")
    | Constraint(callable, "a kernel from svm.kernels or a function"),
    "loss": allow_strings("hinge", "squared_hinge"),
    "max_iter": allow_integer(lambda value: value >= -1, "a non-negative integer, or -1 for no limit"),
    "n_jobs": NONE | allow_integer(lambda value: value != 0, "a non-zero integer"),
    "nu": allow_real(lambda value: 0 < value <= 1, "a number in the range (0, 1]"),
    # "deprecated" is scikit-learn's default value, and means False.
    "probability": Constraint((BOOLEAN | allow_strings("deprecated")).is_satisfied_by, BOOLEAN.description),
    "random_state": NONE
    | allow_integer(lambda value: 0 <= value < 2**32, "a seed from 0 to 2**32 - 1")
    | allow_instance(np.random.RandomState, "a RandomState"),
    "shrinking": BOOLEAN,
    "time_limit": NONE | allow_real(lambda value: value > 0, "a positive number of seconds"),
    "tol": POSITIVE,
    "verbose": BOOLEAN | NON_NEGATIVE_INTEGER,
    "warm_start": BOOLEAN,
}


def validate_parameters(
    caller_name: str, values: Mapping[str, Any], constraints: Mapping[str, Constraint]
) -> None:
    """Raise ParameterError for the first entry of `values` that violates the constraint of its name."""
    for name, value in values.items():
        if name in constraints and not constraints[name].is_satisfied_by(value):
            expected = constraints[name].description
            raise ParameterError(
                f"The {name!r} parameter of {caller_name} must be {expected}. Got {value!r} instead."
            )
