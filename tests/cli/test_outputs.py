"""What a run may replace, delete and disclose."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import napari_medseg as ms
from tests.cli.helpers import read_files, read_report, run_command
from tests.io.dicom_files import PATIENT, write_series


@pytest.fixture
def previous_files(scan2d):
    ms.write("t1.nii", scan2d.image)
    assert run_command("segment t1.nii -o out") == 0
    return read_files("out")


def test_existing_output_is_replaced_only_with_overwrite(scan2d):
    ms.write_many({"t1.nii": scan2d.image, "out/labels.nii": scan2d.image})
    assert run_command("segment t1.nii -o out") == 2
    assert [path.name for path in Path("out").iterdir()] == ["labels.nii"]
    np.testing.assert_array_equal(ms.read("out/labels.nii").data, scan2d.image.data)
    assert run_command("segment t1.nii -o out --overwrite") == 0
    assert ms.read("out/labels.nii").data.max() == 3


@pytest.mark.parametrize(
    "line",
    [
        "segment out/corrected.nii -o out",
        "segment t1.nii --mask out/labels.nii -o out",
        "segment t1.nii --seeds out/../out/labels.nii -o out",
        "segment t1.nii out/corrected.nii --channels -o out",
        "apply identity.tfm out/labels.nii --like t1.nii -o out/labels.nii",
        "apply identity.tfm t1.nii --like out/bias.nii -o out/bias.nii",
        "measure out/labels.nii -o out/labels.nii",
    ],
)
def test_input_is_never_replaced(previous_files, capsys, line):
    ms.write_transform("identity.tfm", np.eye(3))
    assert run_command(f"{line} --overwrite") == 2
    assert "would replace an input" in capsys.readouterr().err
    assert read_files("out") == previous_files


def test_input_is_recognized_through_a_link(previous_files):
    Path("mask.nii").symlink_to("out/labels.nii")
    assert run_command("segment t1.nii --mask mask.nii -o out --overwrite") == 2
    assert read_files("out") == previous_files


def test_batch_does_not_replace_the_input_of_another_entry(scan2d):
    ms.write_many({"a.nii": scan2d.image, "out/a/corrected.nii": scan2d.image})
    assert run_command("segment a.nii out/a/corrected.nii -o out --overwrite") == 2
    np.testing.assert_array_equal(ms.read("out/a/corrected.nii").data, scan2d.image.data)


def test_overwrite_deletes_stale_outputs_but_no_input_or_other_file(previous_files, scan2d):
    ms.write("t1.nrrd", scan2d.image)
    Path("out/notes.txt").write_text("mine")
    assert run_command("segment t1.nrrd --mask out/labels.nii -o out --overwrite") == 0
    expected = {"report.json", "notes.txt", "labels.nii", *read_report("out")["files"]}
    assert {path.name for path in Path("out").iterdir()} == expected
    assert "bias.nrrd" in expected


def test_edited_report_cannot_name_a_file_outside_its_directory(previous_files):
    Path("precious.txt").write_text("mine")
    files = ["../precious.txt", str(Path("precious.txt").absolute()), "..", ".", *read_report("out")["files"]]
    Path("out/report.json").write_text(json.dumps(read_report("out") | {"files": files}))
    assert run_command("segment t1.nii -o out --overwrite") == 0
    assert Path("precious.txt").read_text() == "mine"


def test_result_of_another_job_is_not_replaced(previous_files, capsys):
    assert run_command("register t1.nii t1.nii -o out --overwrite") == 2
    assert "holds the result of segment" in capsys.readouterr().err
    assert read_files("out") == previous_files


def test_kill_while_writing_keeps_the_previous_result(previous_files):
    script = (
        "import os, napari_medseg.cli as cli, napari_medseg.reports.writer as writer\n"
        "writer.draw_overview = lambda *_: os._exit(99)\n"
        "cli.main('segment t1.nii --classes 2 -o out --overwrite'.split())"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 99
    assert read_files("out") == previous_files


def test_patient_name_reaches_no_output(capsys):
    write_series(Path("scan"))
    write_series(Path("other"))
    assert run_command("segment scan other -o out/tissue") in (0, 3)
    assert run_command("register scan other --fields -o out/registration") in (0, 3)
    assert run_command("measure out/tissue/scan/labels.nii.gz scan -o out/regions.csv") == 0
    assert run_command("info scan") == 0
    printed = capsys.readouterr()
    assert "5 x 12 x 10" in printed.out and "2 x 0.5 x 0.75 mm" in printed.out and "+z (superior)" in printed.out

    outputs = read_files("out")
    assert {".gz", ".json", ".csv", ".png", ".html", ".tfm"} <= {path.suffix for path in outputs}
    surname = PATIENT.partition("^")[0]
    assert surname not in printed.out + printed.err
    for path, content in outputs.items():
        assert surname not in str(path)
        assert surname.encode() not in (gzip.decompress(content) if path.suffix == ".gz" else content), path


def test_overwrite_keeps_a_file_that_the_user_added_under_an_output_name(previous_files, scan2d, capsys):
    ms.write_many({"t1.nrrd": scan2d.image, "out/labels.nrrd": scan2d.mask})
    expected = read_files("out")
    assert run_command("segment t1.nrrd -o out --overwrite") == 2
    assert "not part of the previous result" in capsys.readouterr().err
    assert read_files("out") == expected


def test_result_in_ome_zarr_can_be_replaced(scan2d):
    ms.write("t1.ome.zarr", scan2d.image)
    assert run_command("segment t1.ome.zarr -o out") == 0
    assert run_command("segment t1.ome.zarr --classes 2 -o out --overwrite") in (0, 3)
    assert ms.read("out/labels.ome.zarr").data.max() == 2
