"""The numpydoc entries that several public docstrings share.

In a docstring decorated with `expand_docstring`, a line such as ``{kernel, degree}`` stands for the entries
with those keys. A key such as ``tol:newton`` is a variant of the entry for ``tol``.
"""

import re

_PLACEHOLDER = re.compile(r"^\{([\w:, ]+)\}$", re.MULTILINE)

_PARAMETERS = {
    "C": """float, default=1.0
    Weight of the training loss against the regularisation term. Must be positive.""",
    "C:hard": """float, default=1.0
    Weight of the training loss against the regularisation term. Must be positive. ``math.inf`` allows no
    training errors, and the fit raises `NotSeparableError` if that is infeasible.""",
    "nu": """float, default=0.5
    Upper bound on the fraction of training errors, and lower bound on the fraction of support vectors.
    Must be in (0, 1].""",
    "epsilon": """float, default=0.1
    Half-width of the tube within which a residual has no loss.""",
    "loss": """{"hinge", "squared_hinge"}, default="hinge"
    Loss on each margin violation.""",
    "kernel": """str, svm.kernels.Kernel or callable, default="rbf"
    One of "rbf", "linear", "poly", "laplacian", "sigmoid" and "precomputed"; a kernel object, which has its
    own parameters; or a function ``kernel(X, Z)`` that returns the kernel matrix.""",
    "kernel:problem": """str, svm.kernels.Kernel or callable, default="linear"
    A kernel object, a function ``kernel(X, Z)``, or a name with the default parameters of `svm.SVC`.""",
    "degree": """int, default=3
    Degree of the "poly" kernel.""",
    "gamma": """{"scale", "auto"} or float, default="scale"
    Coefficient of the "rbf", "laplacian", "poly" and "sigmoid" kernels. "scale" is
    ``1 / (n_features * X.var())``, with the variance weighted by `sample_weight`. "auto" is
    ``1 / n_features``.""",
    "coef0": """float, default=0.0
    Constant term of the "poly" and "sigmoid" kernels.""",
    "shrinking": """bool, default=True
    Accepted for compatibility with scikit-learn. The solver decides when to shrink.""",
    "probability": """bool, default=False
    Whether to calibrate probabilities by 5-fold cross-validation, which enables `predict_proba`.""",
    "tol": """float, default=1e-3
    Largest violation of the dual optimality conditions by a pair of variables, as in LIBSVM.""",
    "tol:smooth": """float, default=1e-4
    Tolerance on the decision values of the training samples.""",
    "cache_size": """float, default=200
    Memory for kernel values, in MB, for the whole fit.""",
    "class_weight": """dict, "balanced" or None, default=None
    Factor on the sample weights of each class. "balanced" gives all classes the same total weight.""",
    "verbose": """bool or int, default=False
    Whether to show progress.""",
    "max_iter": """int, default=-1
    Limit on the backend's iterations for each QP, or -1 for no limit.""",
    "max_iter:linear": """int, default=1000
    Limit on the backend's iterations for each binary model, or -1 for no limit.""",
    "decision_function_shape": """{"ovr", "ovo"}, default="ovr"
    Whether `decision_function` returns a column for each class or for each pair of classes.""",
    "break_ties": """bool, default=False
    Accepted for compatibility with scikit-learn. Ties are always broken by the decision values.""",
    "random_state": """int, RandomState or None, default=None
    Seed of the calibration folds if `probability` is true. None gives the same folds on every fit.""",
    "random_state:unused": """int, RandomState or None, default=None
    Accepted for compatibility with scikit-learn. The fit is deterministic.""",
    "dual": """bool or "auto", default="auto"
    Accepted for compatibility with scikit-learn. It does not affect the fit.""",
    "fit_intercept": """bool, default=True
    Whether to fit an intercept. If false, the intercept is zero.""",
    "intercept_scaling": """float, default=1.0
    Value of the constant feature whose weight gives the intercept. A larger value penalises the intercept
    less.""",
    "warm_start": """bool, default=False
    Whether to start from the previous fit, if the classes are the same and X has the same shape or
    appended rows.""",
    "warm_start:linear": """bool, default=False
    Whether to start from the previous fit, if X has the same rows or appends rows to them.""",
    "time_limit": """float or None, default=None
    Limit on the duration of one fit, in seconds. At the limit, the fit issues a `ConvergenceWarning` and
    keeps the best model so far.""",
    "backend": """str or qpkit.Backend, default="auto"
    The qpkit backend that solves the QPs.""",
    "n_jobs": """int or None, default=None
    Maximum number of threads. None uses all that threadpoolctl's limits allow.""",
    "device": """{"cpu", "cuda", "cuda:N", "dask"}, default="cpu"
    Where the kernel is evaluated: in this process, on a GPU, or on the workers of the current Dask client.
    A fitted model predicts on the CPU if its device is unavailable.""",
    "Cs": """int or sequence of float, default=5
    Values of C, or the number of values to take from 0.1 to 1000 on a logarithmic scale.""",
    "gammas": """int or sequence of float or str, default=5
    Values of gamma, or the number of values to take from 1/64 to 4 times "scale" on a logarithmic scale.""",
    "cv": """int, cross-validation splitter, iterable or None, default=None
    The folds, as in `GridSearchCV`. None is 5-fold cross-validation.""",
    "scoring": """str, callable or None, default=None
    One metric, as in `GridSearchCV`. None is the estimator's `score`.""",
    "form": """{"dual", "primal"}, default="dual"
    Which QP to build. The primal requires the linear kernel.""",
    "X": """array-like or sparse matrix of shape (n_samples, n_features)
    Training samples.""",
    "X:fit": """array-like or sparse matrix of shape (n_samples, n_features)
    Training samples. With a precomputed kernel, the kernel matrix of shape (n_samples, n_samples).""",
    "X:predict": """array-like or sparse matrix of shape (n_samples, n_features)
    Samples. With a precomputed kernel, their kernel values against the training samples.""",
    "X:linear": """array-like or sparse matrix of shape (n_samples, n_features)
    Samples.""",
    "y": """array-like of shape (n_samples,)
    Class labels, or regression targets.""",
    "y:binary": """array-like of shape (n_samples,)
    Labels of two classes. The larger label is the positive class.""",
    "y:regression": """array-like of shape (n_samples,)
    Regression targets.""",
    "sample_weight": """array-like of shape (n_samples,), default=None
    A weight of w is equivalent to w copies of the sample.""",
}

_RETURNS = {
    "self": """object
    The fitted estimator.""",
    "labels": """ndarray of shape (n_samples,)
    The predicted class of each sample.""",
    "predictions": """ndarray of shape (n_samples,)
    The predicted target of each sample.""",
    "probabilities": """ndarray of shape (n_samples, n_classes)
    The probability of each class, in the order of `classes_`.""",
    "log_probabilities": """ndarray of shape (n_samples, n_classes)
    The natural logarithm of `predict_proba`.""",
    "formulation": """Dual
    Its `qp` is the problem, and its ``recover(solution)`` returns a `Model`.""",
    "formulation:either": """Dual or Primal
    Its `qp` is the problem, and its ``recover(solution)`` returns a `Model`.""",
}

_ATTRIBUTES = {
    "classes_": """ndarray of shape (n_classes,)
    The class labels, sorted.""",
    "class_weight_": """ndarray of shape (n_classes,)
    The factor on the sample weights of each class.""",
    "support_": """ndarray of shape (n_SV,)
    Indices of the support vectors in the training X.""",
    "support_vectors_": """ndarray or sparse matrix of shape (n_SV, n_features)
    The support vectors. Empty if the kernel is precomputed or a function.""",
    "n_support_": """ndarray of shape (n_classes,), or (1,) without classes
    Number of support vectors of each class.""",
    "dual_coef_": """ndarray or sparse matrix of shape (n_classes - 1, n_SV), or (1, n_SV) without classes
    Coefficients of the support vectors in the decision function.""",
    "coef_": """ndarray or sparse matrix of shape (n_models, n_features)
    The weights w of each decision function. Read-only, and available only with the linear kernel.""",
    "intercept_": """ndarray of shape (n_models,)
    The constant b of each decision function. One-vs-one classifiers have one for each pair of classes.""",
    "kernel_": """svm.kernels.Kernel or callable
    The kernel, with `gamma` resolved to a number.""",
    "probA_": """ndarray of shape (n_pairs,)
    Slope of each pair's sigmoid. Empty if the model has no probabilities.""",
    "probB_": """ndarray of shape (n_pairs,)
    Offset of each pair's sigmoid. Empty if the model has no probabilities.""",
    "objective_": """float
    The primal objective at the solution.""",
    "objective_:array": """ndarray of shape (n_models,)
    The primal objective of each binary model.""",
    "duality_gap_": """float
    Upper bound on the difference between `objective_` and its minimum.""",
    "duality_gap_:array": """ndarray of shape (n_models,)
    Upper bound on the difference between `objective_` and its minimum.""",
    "margin_": """ndarray of shape (n_models,)
    The margin width ``2 / ||w||`` of each binary model.""",
    "n_iter_": """int
    Number of solver iterations.""",
    "n_iter_:array": """ndarray of shape (n_pairs,)
    Number of solver iterations. Pairs that were solved in one QP report their average.""",
    "fit_status_": """int
    1 if the fit issued a `ConvergenceWarning`, and 0 otherwise.""",
    "shape_fit_": """tuple of int
    Shape of the training X.""",
    "n_features_in_": """int
    Number of features seen in `fit`.""",
    "feature_names_in_": """ndarray of shape (n_features,)
    Column names seen in `fit`, if X had string column names.""",
    "C_": """float
    The selected C.""",
    "gamma_": """float or str
    The selected gamma.""",
    "best_params_": """dict
    `C_` and `gamma_`, under the keys "C" and "gamma".""",
    "best_score_": """float
    Mean cross-validation score at `best_params_`.""",
    "best_index_": """int
    Index of `best_params_` in `cv_results_`.""",
    "cv_results_": """dict
    The grid points and their scores, as in `GridSearchCV` but without times.""",
    "n_splits_": """int
    Number of folds.""",
}

_ENTRIES = _PARAMETERS | _RETURNS | _ATTRIBUTES


def _format_entries(placeholder: re.Match[str]) -> str:
    return "\n".join(f"{key.partition(':')[0]} : {_ENTRIES[key]}" for key in placeholder[1].split(", "))


def expand_docstring[Documented](documented: Documented) -> Documented:
    """Replace each placeholder line in the docstring of a class or function with the shared entries."""
    if documented.__doc__:  # None under `python -OO`
        documented.__doc__ = _PLACEHOLDER.sub(_format_entries, documented.__doc__)
    return documented
