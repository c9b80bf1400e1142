"""RELION's STAR files: a table whose rows name images in MRC stacks."""

lazy from .reading import list_source_files, read
lazy from .writing import create_writer, plan_output_files

__all__ = ["create_writer", "list_source_files", "plan_output_files", "read"]
