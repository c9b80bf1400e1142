"""Reporting a fit that did not converge."""

import warnings
from pathlib import Path

from ..core.errors import ConvergenceWarning


def warn_not_converged(message: str) -> None:
    """Issue a `ConvergenceWarning` that points at the caller outside this library."""
    warnings.warn(message, ConvergenceWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))
