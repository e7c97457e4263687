"""The exceptions and warnings of svm."""


class ParameterError(ValueError, TypeError):
    """A parameter has an invalid type or value. It has the same base classes as scikit-learn's error."""


class NotSeparableError(ValueError):
    """A hard margin (``C=math.inf``) was requested, and the training data is not separable."""


class IndefiniteKernelWarning(UserWarning):
    """The kernel is not positive semidefinite on the training data, so the fit may be a local optimum."""


class DeviceError(RuntimeError):
    """The `device` of an estimator is unavailable, has too little memory, or failed during the fit."""
