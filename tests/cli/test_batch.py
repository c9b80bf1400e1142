import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.cli import main
from napari_medseg.cli.inputs import create_directory_names
from napari_medseg.samples.head import head
from tests.cli.helpers import read_files, read_report, read_rows, run_command
from tests.grids import scale_geometry


class PageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements = []
        self.headings = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.elements and self.elements[-1][0] == "h2":
            self.headings.append(text)


def get_modification_times():
    return {path.parent.name: path.stat().st_mtime_ns for path in Path("out").glob("*/labels.nii")}


def test_one_bad_file_does_not_stop_a_batch(scan2d):
    ms.write_many({"a/t1.nii": scan2d.image, "b/t1.nii": scan2d.image, "=SUM(1).nii": scan2d.image})
    Path("bad.nii").write_text("not an image")
    assert run_command("segment a/t1.nii bad.nii b/t1.nii =SUM(1).nii -o out") == 2
    assert [(row["status"], row["folder"]) for row in read_rows("out/summary.csv")] == [
        ("ok", "a_t1"),
        ("bad input", ""),
        ("ok", "b_t1"),
        ("ok", "'=SUM(1)"),
    ]
    assert Path("out/b_t1/labels.nii").exists()


def test_concurrent_inputs_give_the_results_of_single_runs():
    scans = {f"{seed}.nii": head(96, ndim=2, seed=seed, anatomy=seed).image for seed in range(5)}
    ms.write_many(scans)
    assert run_command(f"segment {' '.join(scans)} --threads 4 -o out") == 0
    for seed, name in enumerate(scans):
        np.testing.assert_array_equal(ms.read(f"out/{seed}/labels.nii").data, ms.segment(ms.read(name)).labels.data)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["...nii", "...", ".hidden.nii"], ["nii", "input", "hidden"]),
        (["a/T1.nii", "b/t1.nrrd"], ["a_T1", "b_t1"]),
        (["t1.nii", "t1.nrrd"], ["1_t1", "2_t1"]),
        (["summary.html.nii", "t1.nii"], ["1_summary.html", "2_t1"]),
    ],
)
def test_directory_names_are_distinct_and_stay_inside_the_output(paths, expected):
    assert create_directory_names([Path(path) for path in paths]) == expected


def test_resume_runs_only_the_missing_inputs(scan2d):
    ms.write_many(dict.fromkeys(["a.nii", "b.nii"], scan2d.image))
    assert run_command("segment a.nii b.nii c.nii -o out") == 2
    previous_times = get_modification_times()
    ms.write("c.nii", scan2d.image)
    assert run_command("segment a.nii b.nii c.nii -o out") == 2
    assert run_command("segment a.nii b.nii c.nii -o out --resume") == 0
    assert get_modification_times().items() > previous_times.items()
    assert [row["status"] for row in read_rows("out/summary.csv")] == ["ok"] * 3


@pytest.mark.parametrize("change", ["input", "option", "output"])
def test_resume_does_not_reuse_an_outdated_result(scan2d, change):
    ms.write_many(dict.fromkeys(["a.nii", "b.nii"], scan2d.image))
    assert run_command("segment a.nii b.nii -o out") == 0
    if change == "input":
        os.utime("b.nii", (1, 1))
    elif change == "output":
        Path("out/b/bias.nii").unlink()
    line = f"segment a.nii b.nii -o out --resume {'--classes 4' * (change == 'option')}"
    previous_files, previous_times = read_files("out/b"), get_modification_times()
    assert run_command(line) == 2
    assert read_files("out/b") == previous_files
    assert run_command(f"{line} --overwrite") == 0
    assert get_modification_times()["b"] > previous_times["b"]
    assert (get_modification_times()["a"] == previous_times["a"]) == (change != "option")


def test_each_subject_gets_its_own_channels(scan2d):
    t2 = head(160, ndim=2, contrast="t2").image
    ms.write_many({"a_T1.nii": scan2d.image, "a_T2.nii": t2, "b_T1.nii": scan2d.image})
    assert run_command("segment a_T1.nii b_T1.nii --extra-channel T1=T2 -o out") == 2
    assert "b_T2.nii does not exist" in read_rows("out/summary.csv")[1]["message"]
    expected = ms.segment([ms.read("a_T1.nii"), ms.read("a_T2.nii")])
    np.testing.assert_array_equal(ms.read("out/a_T1/corrected.nii").data, expected.corrected.data)


@pytest.mark.parametrize(("flag", "channel_count"), [("", 1), ("--channels", 2)])
def test_bids_directory_is_a_batch(scan2d, flag, channel_count):
    images = {"T1w": scan2d.image, "T2w": head(140, ndim=2, contrast="t2").image}
    for subject in ("sub-01", "sub-02"):
        ms.write_many({f"study/{subject}/anat/{subject}_{name}.nii.gz": image for name, image in images.items()})
    Path("study/dataset_description.json").write_text('{"Name": "Generated", "BIDSVersion": "1.10.0"}')
    ms.write("mask.nii", scan2d.mask)
    assert run_command(f"segment study {flag} --mask mask.nii -o out") == 0
    assert [row["folder"] for row in read_rows("out/summary.csv")] == ["sub-01", "sub-02"]
    assert ms.read("out/sub-02/corrected.nii.gz").get_axis_length("channel") == channel_count
    assert read_report("out/sub-02")["options"]["input"].endswith("sub-02_T1w.nii.gz")


@pytest.fixture
def page(scan2d):
    markup = "&lt;b&gt;" if os.name == "nt" else "<img src=x onerror=document.body.remove()>"
    images = {f"{name}.nii": scan2d.image for name in ("a", "b", "c", "d", markup)}
    ms.write_many(images | {"large.nii": scale_geometry(scan2d.image, 1.3)})
    assert main(["segment", *images, "large.nii", "missing.nii", "-o", "out"]) == 2
    return Path("out/summary.html").absolute(), ["missing.nii", "large", "a", "b", "c", "d", markup]


def test_page_is_self_contained_and_lists_failures_and_outliers_first(page):
    path, expected_headings = page
    parser = PageParser(path.read_text(encoding="utf-8"))
    assert parser.headings == expected_headings
    sources = [attributes[key] for _, attributes in parser.elements for key in ("src", "href") if key in attributes]
    assert [source[:16] for source in sources] == ["data:image/jpeg;"] * 6


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_browser_keeps_file_names_as_text(page, tmp_path):
    path, expected_headings = page
    flags = "headless disable-gpu no-first-run disable-background-networking disable-component-update disable-sync"
    flags += " disable-quic dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([*command, path.as_uri()], capture_output=True, check=True, timeout=120).stdout.decode()
    parser = PageParser(dom)
    assert parser.headings == expected_headings
    assert [tag for tag, _ in parser.elements].count("img") == 6
