import shutil
import subprocess

import dask.array as da
import mrcfile
import numpy as np
import pandas as pd
import pytest
import starfile
from scipy import ndimage

import napari_medseg as ms
from napari_medseg.io import stores
from napari_medseg.io.formats.star import text as star_text
from napari_medseg.samples.particles import particles

OPTICS = """
# version 30001
data_optics
loop_
_rlnOpticsGroup #1
_rlnOpticsGroupName #2
_rlnImagePixelSize #3
_rlnImageSize #4
_rlnImageDimensionality #5
1 first 1.5 8 2
2 second 1.5 8 2

data_particles
"""
ROWS = """loop_
_rlnImageName #1
_rlnOpticsGroup #2
_rlnMicrographName #3
_rlnMagnification #4
_rlnDetectorPixelSize #5
_rlnDefocusU #6
_ownScore #7
000002@Extract/b.mrcs 1 0012 100000 15.0 9000.5 0.123456789012
000001@Extract/a.mrcs 2 "with space.mrc" 100000 15.0 9100.5 -1e-09
000003@Extract/a.mrcs 1 =x 100000 15.0 9200.5 7.0
"""
VALUES = np.random.default_rng(0).random((2, 3, 8, 8), np.float32)
LISTED_VALUES = VALUES[[1, 0, 0], [1, 0, 2]]


def write_project(directory, text=OPTICS + ROWS, values=VALUES):
    (directory / "Extract").mkdir(parents=True)
    for name, images in zip("ab", values, strict=True):
        mrcfile.write(directory / f"Extract/{name}.mrcs", images)
    (directory / "Extract/particles.star").write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory / "Extract/particles.star"


def create_stack(values):
    return ms.Image(values, axes=["image"])


@pytest.mark.parametrize("header", [OPTICS, "data_\n"], ids=["3.1", "3.0"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("batch_row_count", [2, 100])
def test_round_trip_keeps_every_column(tmp_path, monkeypatch, header, newline, batch_row_count):
    monkeypatch.setattr(star_text, "_BATCH_ROW_COUNT", batch_row_count)
    stack = ms.read(write_project(tmp_path, (header + ROWS).replace("\n", newline)))
    np.testing.assert_array_equal(stack.data, LISTED_VALUES)
    assert stack.spacing.tolist() == [1.5, 1.5]
    assert stack.table["particles"]["rlnMicrographName"].tolist() == ["0012", "with space.mrc", "=x"]
    ms.write(tmp_path / "Class2D/out.star", stack)
    reread = ms.read(tmp_path / "Class2D/out.star")
    assert reread.table.keys() == stack.table.keys()
    for name, block in stack.table.items():
        pd.testing.assert_frame_equal(reread.table[name], block, check_exact=True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("3@", "4@", "image 4"),
        ("2@", "0@", "from 1"),
        ("b.mrcs", "c.mrcs", "c.mrcs"),
        (" 9200.5 7.0", "", "Line 24 .* 5 values.*truncated"),
        (" 7.0", " 7.0 8.0", "8 values"),
        ("_ownScore", "_rlnDefocusU", "repeats the column"),
        (" 7.0\n", " 7.0\n\ndata_optics\n", "second data_optics"),
    ],
)
def test_invalid_table_is_refused(tmp_path, old, new, cause):
    with pytest.raises(ms.InputError, match=cause):
        ms.read(write_project(tmp_path, OPTICS + ROWS.replace(old, new)))


@pytest.mark.parametrize("value", ["grid#2/m.mrc", "5'UTR/m.mrc", 'a"b', "data_day2/m.mrc", "_m.mrc", "NA"])
def test_unquoted_special_characters_are_values(tmp_path, value):
    rows = [f"{value} {number}@Extract/a.mrcs # comment\n" for number in (1, 2)]
    path = write_project(tmp_path, "data_\nloop_\n_rlnMicrographName\n_rlnImageName\n" + "".join(rows))
    assert ms.read(path).table["particles"]["rlnMicrographName"].tolist() == [value] * 2


def test_written_text_values_read_back(tmp_path):
    values = ["#1", "'a", 'say "a" b', "it's a", "", "data_x", "_x", "loop_", "a\tb", "Å"]
    table = {"particles": pd.DataFrame({"rlnMicrographName": values})}
    ms.write(tmp_path / "data_#1 a.star", create_stack(np.ones((len(values), 4, 4), np.float32)).replace(table=table))
    assert ms.read(tmp_path / "data_#1 a.star").table["particles"]["rlnMicrographName"].tolist() == values


def test_single_column_rows_may_start_with_data(tmp_path):
    mrcfile.write(tmp_path / "data_1.mrc", VALUES[0, 0])
    (tmp_path / "a.star").write_text("data_\nloop_\n_rlnImageName\ndata_1.mrc\ndata_1.mrc\n\ndata_other\n_key 1\n")
    stack = ms.read(tmp_path / "a.star")
    assert (stack.shape, stack.table["other"]) == ((2, 8, 8), {"key": 1})


def test_latin_1_bytes_are_preserved(tmp_path):
    stack = ms.read(write_project(tmp_path, ("# 4 Å\n" + OPTICS + ROWS.replace("=x", "café")).encode("latin-1")))
    ms.write(tmp_path / "out.star", stack)
    assert "café".encode("latin-1") in (tmp_path / "out.star").read_bytes()


def test_optics_without_a_loop_are_one_group(tmp_path):
    stack = ms.read(write_project(tmp_path, "data_optics\n_rlnImagePixelSize 4.0\n\ndata_particles\n" + ROWS))
    assert stack.spacing.tolist() == [4, 4]


@pytest.mark.parametrize("has_table", [False, True])
def test_writing_a_subset_keeps_the_stack_beside_the_table(tmp_path, has_table):
    ms.write(tmp_path / "a.star", create_stack(VALUES[0]))
    stack = ms.read(tmp_path / ("a.star" if has_table else "a.mrcs"))
    ms.write(tmp_path / "a.star", stack.replace(data=stack.data[::-1]), overwrite=True)
    np.testing.assert_array_equal(ms.read(tmp_path / "a.mrcs").data, VALUES[0])
    np.testing.assert_array_equal(ms.read(tmp_path / "a.star").data, VALUES[0, ::-1])


def test_rewriting_the_same_images_adds_no_stack(tmp_path):
    for _ in range(2):
        ms.write(tmp_path / "a.star", create_stack(VALUES[0]), overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mrcs", "a.star"]


def test_table_reads_its_own_stack_after_a_rename(tmp_path):
    ms.write(tmp_path / "out/a.star", create_stack(VALUES[0]))
    (tmp_path / "out").rename(tmp_path / "first")
    ms.write(tmp_path / "out/a.star", create_stack(VALUES[1]))
    np.testing.assert_array_equal(ms.read(tmp_path / "first/a.star").data, VALUES[0])


def test_absolute_name_of_release_0_1_follows_a_rename(tmp_path):
    ms.write(tmp_path / "first/a.mrcs", create_stack(VALUES[0]))
    ms.write(tmp_path / "out/a.mrcs", create_stack(VALUES[1]))
    rows = "".join(f'"{number}@{(tmp_path / "out/a.mrcs").as_posix()}"\n' for number in (1, 2, 3))
    (tmp_path / "first/a.star").write_text("data_particles\nloop_\n_rlnImageName\n" + rows)
    np.testing.assert_array_equal(ms.read(tmp_path / "first/a.star").data, VALUES[0])


def test_table_follows_original_stacks_that_moved_with_it(tmp_path):
    ms.write(tmp_path / "study/out/a.star", ms.read(write_project(tmp_path / "study/project")))
    assert not list(tmp_path.glob("study/out/*.mrcs"))
    (tmp_path / "study").rename(tmp_path / "first")
    write_project(tmp_path / "study/project", values=VALUES + 1)
    np.testing.assert_array_equal(ms.read(tmp_path / "first/out/a.star").data, LISTED_VALUES)


@pytest.mark.parametrize("is_added_later", [False, True])
def test_nearer_stack_of_the_same_name_is_ignored(tmp_path, is_added_later):
    stack = ms.read(write_project(tmp_path))
    if not is_added_later:
        write_project(tmp_path / "out", values=VALUES + 1)
    ms.write(tmp_path / "out/a.star", stack)
    if is_added_later:
        write_project(tmp_path / "out", values=VALUES + 1)
    np.testing.assert_array_equal(ms.read(tmp_path / "out/a.star").data, LISTED_VALUES)


def test_replaced_stack_is_refused(tmp_path):
    ms.write(tmp_path / "a.star", create_stack(VALUES[0]))
    ms.write(tmp_path / "a.mrcs", create_stack(VALUES[1]), overwrite=True)
    with pytest.raises(ms.InputError, match=r"a\.mrcs does not hold the images"):
        ms.read(tmp_path / "a.star")


def test_names_start_at_the_relion_project(tmp_path):
    (tmp_path / "default_pipeline.star").touch()
    ms.write(tmp_path / "out/a.star", create_stack(VALUES[0]))
    assert starfile.read(tmp_path / "out/a.star")["particles"]["rlnImageName"][0] == "000001@out/a.mrcs"


def test_one_edited_image_of_a_lazy_stack_is_written(tmp_path):
    ms.write(tmp_path / "all.star", create_stack(np.ones((300, 4, 4), np.float32)))
    stack = ms.read(tmp_path / "all.star")
    edited = da.from_array(stack.data, (100, 4, 4))
    edited[3] = 0
    ms.write(tmp_path / "edited.star", stack.replace(data=edited))
    np.testing.assert_array_equal(ms.read(tmp_path / "edited.star").data, edited)


@pytest.mark.parametrize("name", ["Extract/particles.star", "Extract/a.mrcs"])
def test_lazy_stack_is_not_copied(tmp_path, monkeypatch, name):
    write_project(tmp_path)
    monkeypatch.setattr(stores, "LAZY_BYTES", 1)
    stack = ms.read(tmp_path / name)
    ms.write(tmp_path / "out/a.star", stack)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.star"]
    np.testing.assert_array_equal(ms.read(tmp_path / "out/a.star").data, stack.data)


def test_plain_stack_gets_the_optics_that_relion_requires(tmp_path):
    table = {"particles": pd.DataFrame({"rlnOriginX": [1.0, 2, 3]})}
    ms.write(tmp_path / "a.star", ms.Image(VALUES[0], np.diag([0.4, 0.4, 1]), axes=["image"], unit="nm", table=table))
    blocks = starfile.read(tmp_path / "a.star")
    assert {"rlnVoltage", "rlnSphericalAberration", "rlnImageSize"} <= set(blocks["optics"])
    assert blocks["optics"]["rlnImagePixelSize"].tolist() == pytest.approx([4])
    assert blocks["particles"]["rlnOriginXAngst"].tolist() == pytest.approx([4, 8, 12])


def test_no_voltage_is_invented_for_a_defocus(tmp_path):
    ms.write(tmp_path / "out.star", ms.read(write_project(tmp_path)))
    assert "rlnVoltage" not in (tmp_path / "out.star").read_text()


@pytest.mark.skipif(not shutil.which("relion_stack_create"), reason="RELION is not installed")
@pytest.mark.parametrize("source", ["float32", "float16", "stack named .mrc"])
def test_relion_reads_the_written_images(tmp_path, source):
    stack = ms.Image(
        VALUES[0].astype(np.float16 if source == "float16" else np.float32), np.diag([1, -1, 1]), axes=["image"]
    )
    if source == "stack named .mrc":
        mrcfile.write(tmp_path / "a.mrc", VALUES[0])
        (tmp_path / "in.star").write_text("data_\nloop_\n_rlnImageName\n1@a.mrc\n2@a.mrc\n3@a.mrc\n")
        stack = ms.read(tmp_path / "in.star")
    ms.write(tmp_path / "out.star", stack)
    subprocess.run(["relion_stack_create", "--i", "out.star", "--o", "copy"], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(ms.read(tmp_path / "copy.mrcs").data, stack.data)


def test_poses_are_written_in_relion_convention(tmp_path):
    """RELION shifts an image by its origin, and then rotates it clockwise on screen by psi."""
    ms.write(tmp_path / "in.star", particles(60, box=32, classes=2, snr=50).image)
    result = ms.classify(ms.read(tmp_path / "in.star"), classes=2)
    ms.save(result, tmp_path / "out", suffix=".mrcs")
    rows = starfile.read(tmp_path / "out/classified.star")["particles"]
    np.testing.assert_array_equal(rows["rlnClassNumber"], result.labels)
    for row, image, actual in zip(rows.itertuples(), result.stack.data, result.aligned.data, strict=True):
        shifted = ndimage.shift(image, (row.rlnOriginYAngst / 10, row.rlnOriginXAngst / 10))
        expected = ndimage.rotate(np.pad(shifted, (0, 1)), -row.rlnAnglePsi, reshape=False)[:-1, :-1]
        assert np.corrcoef(expected.ravel(), actual.ravel())[0, 1] > 0.98
