"""The exceptions and warnings of the public API."""


class InputError(ValueError):
    """The input cannot be used. The message is one line that names the cause and the remedy."""


class Cancelled(Exception):
    """Raised by a progress callback to stop the work."""


class ConvergenceWarning(UserWarning):
    """An iterative fit stopped before it reached its tolerance."""
