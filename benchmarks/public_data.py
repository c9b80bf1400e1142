"""The command-line arguments of the benchmarks that read public data. docs/benchmarks.md gives its layout."""

import argparse
import sys
from collections.abc import Collection
from pathlib import Path


def parse_arguments(description: str | None, case_names: Collection[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory of public data")
    parser.add_argument("--only", nargs="+", choices=case_names, default=list(case_names))
    parser.add_argument("--count", type=int, default=3, help="the maximum number of subjects or pairs in a case")
    parser.add_argument("--baseline-count", type=int, default=3, help="how many of them the other tool runs on")
    parser.add_argument("--baseline-python", default=sys.executable, help="the interpreter that has the other tools")
    parser.add_argument("--ants-python", default=sys.executable, help="the interpreter that has ANTsPy and deepbet")
    return parser.parse_args()


def list_subjects(directory: Path) -> list[Path]:
    return sorted(directory.glob("*_image.nii.gz"))


def get_annotation_path(image_path: Path, annotation: str) -> Path:
    return image_path.with_name(image_path.name.replace("_image.", f"_{annotation}."))
