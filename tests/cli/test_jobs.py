import inspect
import json
import subprocess
import sys
from importlib.metadata import version

import nibabel as nib
import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.samples.particles import particles
from tests.cli.helpers import read_rows, run_command
from tests.counting import CountingStore
from tests.grids import ORIENTATIONS
from tests.io.dicom_files import write_series

NIFTI_QUANTIZATION = {"memberships": {"atol": 0.51 / 255}, "bias": {"rtol": 2e-5}}
"""Half a step of the scaled integers in which NIfTI stores them."""


@pytest.mark.parametrize(
    ("suffix", "orientation"),
    [
        (".nii.gz", "sagittal"),
        (".nrrd", "oblique"),
        (".ome.zarr", "plain"),
        (".tif", "flipped"),
        (".mgz", "plain"),
        (".mrc", "plain"),
    ],
)
def test_segment_gives_what_python_does_in_the_input_s_format(tmp_path, scan, suffix, orientation):
    ms.write(f"t1{suffix}", ORIENTATIONS[orientation](scan.image))
    assert run_command(f"segment t1{suffix} --classes 4 --threads 1 -o out") == 0
    expected = ms.segment(ms.read(f"t1{suffix}"), classes=4)
    for name in ("labels", "corrected", "bias", "memberships"):
        actual = ms.read(f"out/{name}{suffix}")
        tolerance = NIFTI_QUANTIZATION.get(name, {}) if suffix == ".nii.gz" else {}
        np.testing.assert_allclose(actual.data, getattr(expected, name).data, **{"rtol": 0} | tolerance)
        assert actual.shares_grid(expected.image)
    assert [int(row["voxels"]) for row in read_rows(tmp_path / "out/volumes.csv")] == [
        r["voxels"] for r in expected.volumes
    ]
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["options"]["classes"], report["verdict"]["ok"], report["version"]) == (
        4,
        True,
        version("napari-medseg"),
    )
    assert ms.read("out/overview.png").data.std() > 0


def test_labels_pair_with_the_input_voxel_for_voxel(scan):
    affine = np.array([[0, 0, 3.5, -9], [-3.5, 0, 0, 4], [0, 3.5, 0, 1], [0, 0, 0, 1]])
    nib.save(nib.Nifti1Image(scan.image.data, affine), "t1.nii")
    nib.save(nib.Nifti1Image(scan.mask.data, affine), "mask.nii")
    assert run_command("segment t1.nii --mask mask.nii -o out") == 0
    labels = nib.load("out/labels.nii")
    np.testing.assert_allclose(labels.affine, affine)
    np.testing.assert_array_equal(labels.get_fdata() > 0, scan.mask.data > 0)


def test_writing_all_outputs_reads_the_input_once(scan, monkeypatch):
    store = CountingStore(scan.image.data, (8, 16, 16))
    result = ms.segment(scan.image.with_data(store), smoothing=1)
    monkeypatch.setattr("napari_medseg.core.blocks.cached._chunks", {})
    store.reads.clear()
    ms.save(result, "out", suffix=".ome.zarr")
    assert set(store.reads.values()) == {1}


def test_register_and_then_apply(tmp_path, scans):
    ms.write_many({"fixed.nii": scans.fixed, "moving.mha": scans.moving, "labels.nii": scans.labels})
    assert run_command("register fixed.nii moving.mha --model deformable --fields -o out") == 0
    assert scans.error(ms.read_transform("out/transform.tfm")) < 2
    assert run_command("apply out/transform.tfm moving.mha --like fixed.nii -o again.nii") == 0
    np.testing.assert_allclose(ms.read("again.nii").data, ms.read("out/resampled.mha").data, atol=0.1)
    assert run_command("apply out/transform.tfm labels.nii --invert --like moving.mha -o back.seg.nrrd") == 0
    assert ms.read("back.seg.nrrd").legend[3].name == "White matter"


@pytest.mark.parametrize("text", ["x,y\n{},{}\n", '\ufeff"X"; "Y"\r\n{}; {}\r\n;\r\n', "name\tx\ty\n=a\t{}\t{}\n"])
def test_landmarks_from_a_spreadsheet(tmp_path, scans2d, text):
    ms.write_many(
        {
            "fixed.nii": scans2d.fixed,
            "moving.nii": scans2d.fixed.replace(
                affine=np.array([[1, 0, 900], [0, 1, -500], [0, 0, 1]]) @ scans2d.fixed.affine
            ),
        }
    )
    (tmp_path / "a.csv").write_text(text.format(1.5, 2))
    (tmp_path / "b.csv").write_text(text.format(-498.5, 902))
    assert (
        run_command("register fixed.nii moving.nii --fixed-landmarks a.csv --moving-landmarks b.csv --no-search -o out")
        == 0
    )
    np.testing.assert_allclose(ms.read_transform("out/transform.tfm")([0, 0]), [900, -500], atol=0.1)


def test_failed_quality_check_is_written_and_explained(tmp_path, scans2d, capsys):
    noise = scans2d.moving.with_data(np.random.default_rng(0).random(scans2d.moving.shape))
    ms.write_many({"fixed.nii": scans2d.fixed, "noise.nii": noise})
    assert run_command("register fixed.nii noise.nii -o out") == 3
    assert "No clear optimum" in capsys.readouterr().err
    assert not json.loads((tmp_path / "out/report.json").read_text())["verdict"]["ok"]
    assert ms.read("out/resampled.nii").shape == scans2d.fixed.shape


@pytest.mark.parametrize("option", ["", "--no-align --components 0,2"])
def test_classify(tmp_path, option):
    ms.write("in.star", particles(200, box=32, classes=3, ctf=True).image)
    assert run_command(f"classify in.star --classes 3 {option} -o out") == 0
    expected = ms.classify(ms.read("in.star"), classes=3, **({"align": False, "components": [0, 2]} if option else {}))
    rows = read_rows(tmp_path / "out/classes.csv")
    assert [int(row["class"]) for row in rows] == expected.labels.tolist()
    assert ("angle" in rows[0]) == (not option)
    np.testing.assert_array_equal(ms.read("out/averages.mrcs").data, expected.averages.data)
    np.testing.assert_array_equal(ms.read("out/classified.star").data, expected.stack.data)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("segment missing.nii", "does not exist"),
        ("segment flat.nii", "constant"),
        ("segment flat.nii --classes 1", "at least 2"),
        ("segment flat.nii --colour", "--help"),
        ("segment flat.nii --workers 1 --scheduler here", "only one"),
        ("register flat.nii flat.nii --model bendy", "bendy"),
        ("segment flat.nii --atlas colin", "mni152"),
        ("segment flat.nii --atlas-template flat.nii", "--priors"),
        ("segment flat.nii --extra-channel T1=T2", "lacks"),
        ("classify flat.nii", "--classes"),
        ("apply flat.nii flat.nii --like flat.nii", "displacement field"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(tmp_path, capsys, line, cause):
    ms.write("flat.nii", np.ones((9, 9, 9)))
    assert run_command(f"{line} -o out") == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("job", [ms.segment, ms.segment_visits, ms.register, ms.apply, ms.classify])
def test_every_option_of_python_is_on_the_command_line(capsys, job):
    assert run_command(f"{job.__name__.replace('_', '-')} --help") == 0
    text = capsys.readouterr().out
    for name, parameter in inspect.signature(job).parameters.items():
        assert parameter.kind is not parameter.KEYWORD_ONLY or f"--{name.replace('_', '-')}" in text


def test_help_imports_nothing_heavy():
    script = "import sys, napari_medseg.cli as cli; cli.main(['segment', '--help']); print(*sys.modules)"
    *text, loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "--classes" in "".join(text)
    assert not set(loaded.split()) & {"napari", "qtpy", "numba", "dask", "scipy", "matplotlib", "SimpleITK", "pandas"}


def test_the_demo_without_a_screen(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("napari_medseg.viewer.demo.has_display", lambda: False)
    assert run_command("demo") == 0
    printed = capsys.readouterr().out
    assert "Dice 0.9" in printed and "quality check ok" in printed and "Rand index 1.0" in printed
    assert (tmp_path / "napari-medseg-demo/overview.png").exists()


def list_loaded_modules(line):
    script = "import atexit, sys, napari_medseg.cli as cli; atexit.register(lambda: print(*sys.modules)); cli.run()"
    return set(subprocess.check_output([sys.executable, "-c", script, *line.split()], text=True).split())


def test_masked_segmentation_loads_no_library_that_it_does_not_need(scan):
    ms.write_many({"t1.nii.gz": scan.image, "mask.nii.gz": scan.mask})
    loaded = list_loaded_modules("segment t1.nii.gz --mask mask.nii.gz -o out")
    assert "nibabel" in loaded
    assert not loaded & {"napari", "dask.array", "pydicom", "SimpleITK", "pandas", "zarr", "nilearn", "scipy.optimize"}


def test_dicom_is_read_after_nibabel_was_imported_without_it(tmp_path):
    ms.write("labels.nii", ms.read(write_series(tmp_path / "scan")))
    assert "pydicom" in list_loaded_modules("measure labels.nii scan -o table.csv")
    assert all(float(row["mean"]) == int(row["label"]) for row in read_rows("table.csv"))
