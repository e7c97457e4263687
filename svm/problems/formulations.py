"""The public functions of `svm.problems`, which validate their arguments and build a formulation."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from svm.docstrings import expand_docstring
from svm.problems import duals
from svm.problems.dual import Dual
from svm.problems.gram import Gram
from svm.problems.primal import Primal
from svm.problems.samples import Samples, build_single_model_samples
from svm.validation import inputs
from svm.validation.inputs import MatrixLike
from svm.validation.kernel_parameters import KernelLike, resolve_kernel
from svm.validation.parameters import CONSTRAINTS, allow_strings, validate_parameters

_CONSTRAINTS = {**CONSTRAINTS, "form": allow_strings("dual", "primal")}


def _prepare_data(
    X: MatrixLike, kernel: KernelLike, sample_weight: ArrayLike | None, fit_intercept: bool, **parameters: Any
) -> tuple[Gram, Samples]:
    """Validate the arguments, and return the kernel matrix of a copy of X with its weighted samples."""
    parameters = {"kernel": kernel, "fit_intercept": fit_intercept, **parameters}
    validate_parameters("this problem", parameters, _CONSTRAINTS)
    features = inputs.validate_features(X).copy()
    weights = inputs.validate_sample_weight(sample_weight, features.shape[0])
    gram = Gram(resolve_kernel(kernel, features, weights), features, allow_centering=fit_intercept)
    return gram, build_single_model_samples(weights)


def _assign_labels(samples: Samples, y: ArrayLike) -> Samples:
    classes, class_indices = inputs.encode_labels(y, len(samples.rows))
    if len(classes) > 2:
        raise ValueError(f"y has {len(classes)} classes, but a formulation is binary. Use svm.SVC for more.")
    inputs.compute_class_weights(None, classes, class_indices, samples.weights)  # both classes need weight
    return samples._replace(signs=2.0 * class_indices - 1)


@expand_docstring
def soft_margin(
    X: MatrixLike,
    y: ArrayLike,
    C: float = 1.0,
    *,
    kernel: KernelLike = "linear",
    form: str = "dual",
    loss: str = "hinge",
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
) -> Dual | Primal:
    """Build the soft-margin classification problem.

    It minimises ``||w||^2 / 2 + C * sum(slack)`` subject to ``y f(x) >= 1 - slack`` and ``slack >= 0``. The
    squared hinge loss squares each slack.

    Parameters
    ----------
    {X, y:binary, C:hard, kernel:problem, form, loss, fit_intercept, sample_weight}

    Returns
    -------
    {formulation:either}

    References
    ----------
    Cortes and Vapnik (1995), "Support-vector networks".

    Examples
    --------
    >>> import qpkit, svm
    >>> problem = svm.problems.soft_margin([[-3], [-1], [1], [5]], [0, 0, 1, 1], C=10)
    >>> problem.recover(qpkit.solve(problem.qp)).support.tolist()
    [1, 2]
    """
    gram, samples = _prepare_data(X, kernel, sample_weight, fit_intercept, C=C, form=form, loss=loss)
    dual = duals.SoftMarginDual(gram, _assign_labels(samples, y), C, fit_intercept, loss == "squared_hinge")
    return dual if form == "dual" else Primal(dual)


@expand_docstring
def hard_margin(
    X: MatrixLike,
    y: ArrayLike,
    *,
    kernel: KernelLike = "linear",
    form: str = "dual",
    fit_intercept: bool = True,
) -> Dual | Primal:
    """Build the hard-margin classification problem.

    It minimises ``||w||^2 / 2`` subject to ``y f(x) >= 1``. On inseparable data the primal is infeasible and
    the dual is unbounded, and in every form `recover` raises `svm.NotSeparableError`.

    Parameters
    ----------
    {X, y:binary, kernel:problem}
    form : {"dual", "primal", "hulls"}, default="dual"
        Which QP to build. The primal requires the linear kernel. "hulls" finds the nearest points of the
        classes' convex hulls, and always has a solution.
    {fit_intercept}

    Returns
    -------
    {formulation:either}

    References
    ----------
    Boser, Guyon and Vapnik (1992), "A training algorithm for optimal margin classifiers".

    Bennett and Bredensteiner (2000), "Duality and geometry in SVM classifiers".

    Examples
    --------
    >>> import qpkit, svm
    >>> problem = svm.problems.hard_margin([[-3], [-1], [1], [5]], [0, 0, 1, 1], form="primal")
    >>> round(problem.recover(qpkit.solve(problem.qp)).margin, 3)
    2.0
    """
    validate_parameters("hard_margin", {"form": form}, {"form": allow_strings("dual", "primal", "hulls")})
    if form != "hulls":
        return soft_margin(X, y, math.inf, kernel=kernel, form=form, fit_intercept=fit_intercept)
    gram, samples = _prepare_data(X, kernel, None, fit_intercept)
    return duals.ConvexHullDual(gram, _assign_labels(samples, y), fit_intercept)


@expand_docstring
def nu_margin(
    X: MatrixLike,
    y: ArrayLike,
    nu: float = 0.5,
    *,
    kernel: KernelLike = "linear",
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
) -> Dual:
    """Build the dual of nu-support vector classification.

    Parameters
    ----------
    {X, y:binary, nu, kernel:problem, fit_intercept, sample_weight}

    Returns
    -------
    {formulation}

    Raises
    ------
    ValueError
        If `nu` exceeds twice the smaller class's fraction of the total weight, with an intercept.

    References
    ----------
    Schölkopf, Smola, Williamson and Bartlett (2000), "New support vector algorithms".

    Examples
    --------
    >>> import qpkit, svm
    >>> problem = svm.problems.nu_margin([[-3], [-1], [1], [5]], [0, 0, 1, 1], nu=0.25)
    >>> problem.recover(qpkit.solve(problem.qp)).support.tolist()
    [1, 2]
    """
    gram, samples = _prepare_data(X, kernel, sample_weight, fit_intercept, nu=nu)
    samples = _assign_labels(samples, y)
    if fit_intercept:
        max_nu, _ = duals.compute_max_nu((samples.signs > 0).astype(np.int64), samples.weights)
        duals.require_feasible_nu(nu, max_nu)
    return duals.NuMarginDual(gram, samples, nu, fit_intercept)


@expand_docstring
def regression(
    X: MatrixLike,
    y: ArrayLike,
    C: float = 1.0,
    epsilon: float = 0.1,
    *,
    kernel: KernelLike = "linear",
    form: str = "dual",
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
) -> Dual | Primal:
    """Build the epsilon-support vector regression problem.

    It minimises ``||w||^2 / 2 + C * sum(slack)`` subject to ``|y - f(x)| <= epsilon + slack``. The dual has
    two variables for each sample: first the multipliers of all lower bounds on f, then those of all upper
    bounds.

    Parameters
    ----------
    {X, y:regression, C:hard, epsilon, kernel:problem, form, fit_intercept, sample_weight}

    Returns
    -------
    {formulation:either}

    References
    ----------
    Smola and Schölkopf (2004), "A tutorial on support vector regression".

    Examples
    --------
    >>> import qpkit, svm
    >>> problem = svm.problems.regression([[0], [1], [2]], [0, 1, 2], C=10, epsilon=0.5)
    >>> problem.recover(qpkit.solve(problem.qp)).w.round(3).tolist()
    [0.5]
    """
    gram, samples = _prepare_data(X, kernel, sample_weight, fit_intercept, C=C, epsilon=epsilon, form=form)
    targets = inputs.validate_targets(y, len(samples.rows))
    dual = duals.RegressionDual(gram, samples, targets, C, fit_intercept, epsilon=epsilon)
    return dual if form == "dual" else Primal(dual)


@expand_docstring
def nu_regression(
    X: MatrixLike,
    y: ArrayLike,
    C: float = 1.0,
    nu: float = 0.5,
    *,
    kernel: KernelLike = "linear",
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
) -> Dual:
    """Build the dual of nu-support vector regression, in which the tube width is a variable.

    The dual variables are ordered as in `regression`.

    Parameters
    ----------
    {X, y:regression, C, nu, kernel:problem, fit_intercept, sample_weight}

    Returns
    -------
    {formulation}

    References
    ----------
    Schölkopf, Smola, Williamson and Bartlett (2000), "New support vector algorithms".

    Examples
    --------
    >>> import qpkit, svm
    >>> problem = svm.problems.nu_regression([[0], [1], [2]], [0, 1, 2], C=10)
    >>> problem.recover(qpkit.solve(problem.qp)).w.round(3).tolist()
    [1.0]
    """
    gram, samples = _prepare_data(X, kernel, sample_weight, fit_intercept, C=C, nu=nu)
    targets = inputs.validate_targets(y, len(samples.rows))
    return duals.RegressionDual(gram, samples, targets, C, fit_intercept, nu=nu)


@expand_docstring
def one_class(
    X: MatrixLike, nu: float = 0.5, *, kernel: KernelLike = "linear", sample_weight: ArrayLike | None = None
) -> Dual:
    """Build the dual of the one-class SVM.

    The region ``f(x) >= 0`` excludes at most a fraction `nu` of the samples.

    Parameters
    ----------
    {X, nu, kernel:problem, sample_weight}

    Returns
    -------
    {formulation}

    References
    ----------
    Schölkopf, Platt, Shawe-Taylor, Smola and Williamson (2001), "Estimating the support of a
    high-dimensional distribution".

    Examples
    --------
    >>> import qpkit, svm
    >>> problem = svm.problems.one_class([[1], [2], [3], [4]], nu=0.4)
    >>> problem.recover(qpkit.solve(problem.qp)).support.tolist()
    [0, 1]
    """
    gram, samples = _prepare_data(X, kernel, sample_weight, False, nu=nu)
    return duals.OneClassDual(gram, samples, nu)
