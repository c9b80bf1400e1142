import fnmatch

import numpy as np
import pytest
import tifffile
from npe2 import PluginManifest

import napari_medseg as ms
from napari_medseg import io
from napari_medseg.viewer import add_to_viewer, image_of
from napari_medseg.viewer.files.activation import prefer_reader
from napari_medseg.viewer.files.reading import get_reader
from tests.grids import ORIENTATIONS, assert_same_image
from tests.io.dicom_files import write_series


@pytest.fixture
def save_from_dialog(viewer, monkeypatch):
    """Do what Ctrl+S or Save All Layers does when a name is typed and the file type is left as it is."""
    from qtpy.QtWidgets import QFileDialog

    def save(path, *, selected):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, filter, **__: (str(path), filter.split(";;")[0]))
        viewer.window._qt_viewer._save_layers_dialog(selected=selected)

    return save


@pytest.fixture
def reader_preferences(monkeypatch):
    from napari.settings import get_settings

    monkeypatch.setattr(get_settings().plugins, "extension2reader", {})
    return get_settings().plugins


@pytest.mark.parametrize(
    ("orientation", "suffix"),
    [("sagittal", ".nii.gz"), ("oblique", ".nrrd"), ("flipped", ".ome.zarr"), ("plain", ".ome.tif")],
)
def test_opening_and_saving_keep_the_voxel_order(viewer, scan, tmp_path, orientation, suffix):
    for name, image in (("image", scan.image), ("labels", scan.labels)):
        ms.write(tmp_path / f"{name}{suffix}", expected := ORIENTATIONS[orientation](image))
        (layer,) = viewer.open(tmp_path / f"{name}{suffix}", plugin="napari-medseg")
        assert type(layer).__name__.lower() == layer.name == name
        layer.save(str(tmp_path / f"saved {name}{suffix}"), plugin="napari-medseg")
        assert_same_image(actual := ms.read(tmp_path / f"saved {name}{suffix}"), expected)
        assert actual.legend == expected.legend


def test_the_typed_name_selects_the_format(viewer, scan, tmp_path, save_from_dialog):
    ms.write(tmp_path / "labels.nii.gz", expected := ORIENTATIONS["oblique"](scan.labels))
    viewer.open(tmp_path / "labels.nii.gz", plugin="napari-medseg")
    for typed_name, name in [("a.nii.gz",) * 2, ("a.seg.nrrd",) * 2, ("a.tif",) * 2, ("v1.2", "v1.2.nii.gz")]:
        save_from_dialog(tmp_path / typed_name, selected=True)
        assert_same_image(ms.read(tmp_path / name), expected)
    with pytest.raises(ms.InputError, match="exists"):  # the dialog has not asked about this name
        save_from_dialog(tmp_path / "labels", selected=True)

    colors = np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8)
    viewer.add_image(colors)
    save_from_dialog(tmp_path / "photo.png", selected=True)
    save_from_dialog(tmp_path / "photo", selected=True)
    assert (tmp_path / "photo.png").read_bytes().startswith(b"\x89PNG")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "photo.tif"), colors)


def test_saving_all_layers_keeps_the_geometry(viewer, scan, tmp_path, save_from_dialog):
    images = {"t1": ORIENTATIONS["sagittal"](scan.image), "../classes": ORIENTATIONS["oblique"](scan.labels)}
    ms.write(tmp_path / "t1.nii.gz", images["t1"])
    viewer.open(tmp_path / "t1.nii.gz", plugin="napari-medseg")
    add_to_viewer(viewer, images["../classes"], "../classes")
    viewer.add_points([[1, 2, 3]], name="points", scale=(2, 2, 2), units="mm")

    save_from_dialog(tmp_path / "all", selected=False)
    for name, image in io.read_all(tmp_path / "all.mrb").items():
        assert_same_image(image, images[name])
    with pytest.raises(ms.InputError, match=r"\.mrb"):
        save_from_dialog(tmp_path / "all.nii.gz", selected=False)

    viewer.layers.save(str(tmp_path / "directory"))
    assert_same_image(ms.read(tmp_path / "directory/t1.nii.gz"), images["t1"])
    assert_same_image(ms.read(tmp_path / "directory/_._classes.nii.gz"), images["../classes"])
    assert (tmp_path / "directory/points.csv").read_text().splitlines()[1] == "0.0,2.0,4.0,6.0"
    with pytest.warns(UserWarning, match="No data written"):  # napari's report of the refusal to replace files
        viewer.layers.save(str(tmp_path / "directory"))
    assert len(viewer.open(tmp_path / "directory", plugin="napari-medseg")) == 2


@pytest.mark.parametrize("suffix", [".nii.gz", ".tif"])
def test_an_output_directory_opens(viewer, scan2d, tmp_path, suffix):
    result = ms.segment(scan2d.image)
    ms.save(result, tmp_path / "subject", suffix=suffix)
    layers = viewer.open(tmp_path / "subject", plugin="napari-medseg")
    assert [layer.name for layer in layers if layer.visible] == ["subject corrected", "subject labels"]
    assert {"subject bias", "subject memberships"} <= {layer.name for layer in layers}
    np.testing.assert_array_equal(np.squeeze(image_of(layers[-1])), result.labels.data)


def test_the_directory_of_a_batch_opens(viewer, scan2d, tmp_path, monkeypatch):
    from napari_medseg.cli import main

    for name in ("a", "b"):
        ms.write(tmp_path / f"{name}.nrrd", scan2d.image)
    main(["segment", str(tmp_path / "a.nrrd"), str(tmp_path / "b.nrrd"), "-o", str(tmp_path / "batch")])
    names = [layer.name for layer in viewer.open(tmp_path / "batch", plugin="napari-medseg") if layer.visible]
    assert names == ["a corrected", "a labels", "b corrected", "b labels"]
    monkeypatch.setattr("napari_medseg.viewer.files.directories._MAX_IMAGE_COUNT", 5)
    with pytest.raises(ms.InputError, match="open the directory of one input"):
        viewer.open(tmp_path / "batch", plugin="napari-medseg")


def test_each_series_of_a_directory_is_a_layer(viewer, tmp_path):
    write_series(write_series(tmp_path), [(-2 * n, 0, 0) for n in range(5)], (0, 1, 0, 0, 0, -1), series=4)
    assert [layer.name for layer in viewer.open(tmp_path, plugin="napari-medseg")] == ["series 1 CT", "series 4 CT"]
    (stacked,) = viewer.open(sorted(tmp_path.glob("IM1*")), stack=True, plugin="napari-medseg")
    np.testing.assert_array_equal(stacked.data, viewer.layers[0].data)
    assert viewer.open(tmp_path / "IM10", plugin="napari-medseg")[0].data.shape == (1, 12, 10)


def test_medical_files_open_without_a_prompt(viewer, scan, tmp_path, reader_preferences):
    from napari.errors import MultipleReaderError

    ms.write(tmp_path / "t1.nii.gz", scan.image)
    for name in ("dicom", "slices"):
        (tmp_path / name).mkdir()
    write_series(tmp_path / "dicom")
    for index in range(3):
        tifffile.imwrite(tmp_path / f"slices/{index}.tif", np.eye(9))
    with pytest.raises(MultipleReaderError):  # what makes napari prompt
        viewer.open(tmp_path / "t1.nii.gz", plugin=None)

    reader_preferences.extension2reader = {"*.mha": "napari"}
    prefer_reader()
    assert reader_preferences.extension2reader["*.mha"] == "napari"
    assert viewer.open(tmp_path / "t1.nii.gz", plugin=None)[0].data.shape == scan.image.shape
    assert viewer.open(tmp_path / "dicom", plugin=None)[0].name == "series 1 CT"
    assert viewer.open(tmp_path / "slices", plugin=None)[0].data.shape == (3, 9, 9)


def test_files_that_napari_opens_well_are_left_to_it(tmp_path):
    tifffile.imwrite(tmp_path / "plain.tif", np.eye(9))
    assert [get_reader(str(tmp_path / name)) for name in ("plain.tif", "a.png", "a.npy")] == [None] * 3


def test_the_manifest_lists_every_format():
    contributions = PluginManifest.from_distribution("napari-medseg").contributions
    for suffix in (*io.READ_SUFFIXES, *io.MARKUPS_SUFFIXES):
        patterns = contributions.readers[0].filename_patterns
        is_claimed = any(fnmatch.fnmatch(f"a{suffix}", pattern) for pattern in patterns)
        assert is_claimed == (suffix in (*io.VIEWER_SUFFIXES, *io.MARKUPS_SUFFIXES)), suffix
    written_suffixes = {suffix for writer in contributions.writers for suffix in writer.filename_extensions}
    assert written_suffixes == {*io.WRITE_SUFFIXES, io.BUNDLE_SUFFIX}


@pytest.mark.parametrize("key", ["head", "pair", "particles"])
def test_each_sample_comes_with_its_ground_truth_hidden(viewer, key):
    layers = viewer.open_sample("napari-medseg", key)
    assert "tru" in layers[0].name
    assert (layers[0].visible, layers[-1].visible) == (False, True)
