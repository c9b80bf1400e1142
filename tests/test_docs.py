"""The examples in the docs run, and their tables and links are complete."""

import re
import shlex
from pathlib import Path

import pytest

import napari_medseg as ms
from napari_medseg.cli import main
from napari_medseg.core.options import get_parameters

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page, "python")])
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(read_code_blocks(page, "python")), names)
    assert names["ms"] is ms


def test_command_line_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (lines,) = read_code_blocks("command-line.md", "sh")
    for line in lines.splitlines():
        assert main(shlex.split(line)[1:]) == 0, line


@pytest.mark.parametrize(
    ("page", "job"), [("tissue", ms.segment), ("registration", ms.register), ("stacks", ms.classify)]
)
def test_every_option_is_in_its_table(page, job):
    listed = " ".join(re.findall(r"^\| (`.*?) \|", PAGES[f"{page}.md"].read_text(encoding="utf-8"), re.MULTILINE))
    assert [name for name in get_parameters(job) if f"`{name}`" not in listed] in (
        ["image"],
        ["fixed", "moving"],
        ["stack"],
    )


@pytest.mark.parametrize("page", PAGES)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", PAGES[page].read_text(encoding="utf-8"))
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []
