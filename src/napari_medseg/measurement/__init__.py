"""Region statistics and overlap of label images."""

lazy from .overlap import compare_labels
lazy from .regions import measure_regions
lazy from .tables import join_tables

__all__ = ["compare_labels", "join_tables", "measure_regions"]
