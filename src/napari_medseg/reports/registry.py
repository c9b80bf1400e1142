"""The report class of each result type."""

from importlib import import_module
from typing import Any

from ..core.errors import InputError
from .base import Report

# By name, so that saving one job's result does not import the other jobs.
_REPORT_CLASSES = {
    "Segmentation": ("tissue", "SegmentationReport"),
    "AtlasSegmentation": ("brain", "AtlasSegmentationReport"),
    "LongitudinalSegmentation": ("longitudinal", "LongitudinalReport"),
    "Registration": ("registration", "RegistrationReport"),
    "Classification": ("stacks", "ClassificationReport"),
}


def create_report(result: Any, suffix: str = "", fields: bool = False) -> Report[Any]:
    type_name = type(result).__name__
    if type_name not in _REPORT_CLASSES:
        raise InputError(f"result is a {type_name}; give one of {', '.join(_REPORT_CLASSES)}.")
    module_name, class_name = _REPORT_CLASSES[type_name]
    report: Report[Any] = getattr(import_module(f"{__package__}.{module_name}"), class_name)(result, suffix, fields)
    return report
