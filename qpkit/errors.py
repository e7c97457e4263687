"""The errors that qpkit raises. Each is a ValueError whose message names the cause."""


class NotConvexError(ValueError):
    """G has a negative eigenvalue that rounding cannot explain."""


class UnsupportedProblemError(ValueError):
    """A backend cannot take this problem; the message says why and names those that can."""


class TooLargeError(UnsupportedProblemError):
    """The operation would need more memory than this process may have."""
