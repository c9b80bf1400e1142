import csv
import json
from pathlib import Path

from napari_medseg.cli import main


def run_command(line):
    return main(line.split())


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def read_report(directory):
    return json.loads(Path(directory, "report.json").read_bytes())


def read_files(directory):
    """Map each visible file below `directory` to its bytes."""
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    return {path: path.read_bytes() for path in paths if ".partial" not in str(path)}
