"""The interface between a result type and the output directory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .figure import Overview


@dataclass
class Report[Result](ABC):
    result: Result
    suffix: str
    """The file suffix of the output images."""
    fields: bool = False
    """Whether to write the optional images, such as a registration's displacement and Jacobian."""

    @property
    @abstractmethod
    def job(self) -> str:
        """The name of the command that gives this result."""

    @abstractmethod
    def list_file_names(self) -> list[str]:
        """Return the names of the files that `write` creates."""

    @abstractmethod
    def write(self, staging_paths: Mapping[str, Path]) -> None:
        """Create each file of `list_file_names` at its staging path."""

    def get_dependent_files(self) -> dict[str, Callable[..., None]]:
        """Return `write(path, overwrite=...)` by file name, for files that refer to others and cannot be staged."""
        return {}

    @abstractmethod
    def get_metrics(self) -> dict[str, Any]:
        """Return scalar values, which also form a row of a batch's summary."""

    def get_details(self) -> dict[str, Any]:
        """Return lists and tables, for report.json only."""
        return {}

    @abstractmethod
    def list_quality_failures(self) -> list[str]:
        """Return the messages and recommendations of the failed quality checks."""

    @abstractmethod
    def format_summary(self) -> str:
        """Describe the result in one line."""

    @abstractmethod
    def create_overview(self) -> Overview: ...
