"""A result as an output directory with its images, tables, report.json and overview; the summary of a batch."""

lazy from .batch import PAGE, SUMMARY, BatchEntry, write_batch_summary
lazy from .directory import OVERVIEW, REPORT, check_inputs_survive, check_output_directory, read_report
lazy from .overview import draw_overview
lazy from .registry import create_report
lazy from .tables import write_csv, write_table
lazy from .writer import save, to_json_value

__all__ = [
    "OVERVIEW",
    "PAGE",
    "REPORT",
    "SUMMARY",
    "BatchEntry",
    "check_inputs_survive",
    "check_output_directory",
    "create_report",
    "draw_overview",
    "read_report",
    "save",
    "to_json_value",
    "write_batch_summary",
    "write_csv",
    "write_table",
]
