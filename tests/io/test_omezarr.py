"""OME-Zarr against the OME-NGFF specification."""

import ngff_zarr
import numpy as np
import pytest
import zarr

import napari_medseg as ms
from tests.grids import ORIENTATIONS, assert_same_image, create_noise_image
from tests.io.volumes import create_volume

VALUES = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)


def create_axes(names="zyx", **fields):
    types = {"t": "time", "c": "channel"}
    return [{"name": name, "type": types.get(name, "space"), **fields} for name in names]


def create_transformations(scale, translation):
    return [{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]


def write_ngff(path, levels, transformations=None, version="0.4", attributes=None, **multiscale):
    group = zarr.create_group(path, zarr_format=3 if version == "0.5" else 2)
    datasets = [{"path": f"s{index}/image"} for index in range(len(levels))]
    for index, (dataset, level) in enumerate(zip(datasets, levels, strict=True)):
        group.create_array(dataset["path"], data=level)
        if transformations:
            dataset["coordinateTransformations"] = transformations[index]
    ome = {"multiscales": [{"axes": create_axes(), "datasets": datasets} | multiscale], **(attributes or {})}
    group.attrs.update({"ome": ome} if version == "0.5" else ome)
    return path


def read_ome_attributes(path):
    return zarr.open_group(path, mode="r").attrs["ome"]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_shared_transformations_apply_after_those_of_dataset(tmp_path, version, any_size):
    path = write_ngff(
        tmp_path / "a.zarr",
        [VALUES],
        [create_transformations([1, 2, 3], [1, 1, 1])],
        version,
        axes=create_axes(unit="micrometer"),
        coordinateTransformations=create_transformations([2, 0.5, 0.5], [10, 20, 30]),
    )
    image = ms.read(path)
    assert_same_image(image, ms.Image(VALUES, [[2, 0, 0, 12], [0, 1, 0, 20.5], [0, 0, 1.5, 30.5], [0, 0, 0, 1]]))
    assert image.unit == "um"


def test_unsupported_transformation_is_refused(tmp_path):
    with pytest.raises(ms.InputError, match="rotation"):
        ms.read(write_ngff(tmp_path / "a.zarr", [VALUES], [[{"type": "rotation"}]]))


def test_axis_types_decide_rather_than_names(tmp_path):
    names = {"stain": "channel", "hours": "time", "depth": "space", "row": "space", "column": "space"}
    axes = [{"name": name, "type": axis_type} for name, axis_type in names.items()]
    axes[1]["unit"] = "hour"
    transformations = [create_transformations([1, 0.5, 3, 2, 1], [0] * 5)]
    image = ms.read(write_ngff(tmp_path / "a.zarr", [np.zeros((2, 5, 2, 3, 4))], transformations, axes=axes))
    assert (image.axes, image.frame_seconds, image.spacing.tolist()) == (("channel", "time"), 1800, [3, 2, 1])


def test_spatial_axes_follow_their_names(tmp_path):
    transformations = [create_transformations([1, 2, 3], [4, 5, 6])]
    image = ms.read(write_ngff(tmp_path / "a.zarr", [VALUES], transformations, axes=create_axes("xzy")))
    assert ms.Linear(image.affine)([1, 1, 1]).tolist() == [7, 9, 5]


def test_version_0_3_levels_are_related_by_their_shapes(tmp_path):
    image = ms.read(write_ngff(tmp_path / "a.zarr", [np.zeros((1, 4, 4)), np.zeros((1, 2, 2))], axes=list("cyx")))
    assert [level.spacing.tolist() for level in (image, *image.coarser)] == [[1, 1], [2, 2]]


def test_oriented_levels_share_their_center(tmp_path):
    orientations = ["inferior-to-superior", "posterior-to-anterior", "left-to-right"]
    axes = [
        axis | {"orientation": {"type": "anatomical", "value": orientation}}
        for axis, orientation in zip(create_axes(), orientations, strict=True)
    ]
    transformations = [create_transformations([factor] * 3, [(factor - 1) / 2] * 3) for factor in (1, 4)]
    image = ms.read(
        write_ngff(tmp_path / "a.zarr", [np.zeros((8,) * 3), np.zeros((2,) * 3)], transformations, axes=axes)
    )
    for level in (image, *image.coarser):
        assert ms.Linear(level.affine)((np.array(level.shape) - 1) / 2).tolist() == [3.5, -3.5, -3.5]


def test_labels_group_is_listed_and_image_is_default(tmp_path):
    omero = {"channels": [{"window": {"start": 2, "end": 9}}]}
    path = write_ngff(tmp_path / "a.zarr", [VALUES], attributes={"omero": omero})
    zarr.create_group(path / "labels", zarr_format=2, attributes={"labels": ["cells"]})
    image_label = {
        "colors": [{"label-value": 1, "rgba": [255, 0, 0, 255]}],
        "properties": [{"label-value": 1, "name": "A"}],
    }
    write_ngff(path / "labels/cells", [VALUES % 2], attributes={"image-label": image_label})
    legends = {name: image.legend for name, image in ms.read_all(path).items()}
    assert legends == {"a": None, "labels/cells": {1: ms.Label("A", (1, 0, 0))}}
    assert ms.read(path).window == (2, 9)


def test_foreign_image_can_be_overwritten(tmp_path):
    path = write_ngff(tmp_path / "a.zarr", [VALUES, VALUES[:1]])
    ms.write(path, create_volume(), overwrite=True)
    assert_same_image(ms.read(path), create_volume())


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_written_levels_are_aligned(tmp_path, orientation, monkeypatch):
    monkeypatch.setattr("napari_medseg.io.pyramid._MAX_COARSEST_VOXELS", 100)
    image = ORIENTATIONS[orientation](ms.Image(np.zeros((8, 16, 16))))
    ms.write(path := tmp_path / "a.ome.zarr", image.with_data(np.indices(image.shape, np.float32).sum(axis=0)))
    actual = ms.read(path)
    assert len(actual.coarser) == 2
    for level in actual.coarser:
        finest_index = np.linalg.solve(actual.affine, level.affine) @ [1, 1, 1, 1]
        assert level.data[1, 1, 1] == pytest.approx(finest_index[:3].sum())
    datasets = read_ome_attributes(path)["multiscales"][0]["datasets"]
    translations = [dataset["coordinateTransformations"][1]["translation"] for dataset in datasets]
    np.testing.assert_allclose(np.diff(translations, axis=0), [[0.5] * 3, [1] * 3])


def test_time_is_stored_before_channel(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_medseg.io.pyramid._MAX_COARSEST_VOXELS", 4)
    image = create_noise_image((2, 3, 4, 4), affine=np.eye(3), axes=["channel", "time"])
    ms.write(path := tmp_path / "a.ome.zarr", image)
    array = zarr.open_array(path / "0", mode="r")
    assert array.metadata.dimension_names == ("t", "c", "y", "x")
    np.testing.assert_array_equal(array[:], image.data.swapaxes(0, 1))
    expected = image.data.reshape(2, 3, 2, 2, 2, 2).mean(axis=(3, 5))
    np.testing.assert_allclose(ms.read(path).coarser[0].data, expected, rtol=1e-6)


def test_edited_attributes_take_precedence(tmp_path):
    ms.write(path := tmp_path / "a.ome.zarr", create_volume("oblique", np.uint8, legend={1: ms.Label("cell")}))
    ome = read_ome_attributes(path)
    ome["image-label"]["properties"][0]["name"] = "nucleus"
    ome["multiscales"][0]["datasets"][0]["coordinateTransformations"] = create_transformations([1, 2, 3], [0, 0, 0])
    zarr.open_group(path, mode="r+").attrs["ome"] = ome
    image = ms.read(path)
    assert image.legend == {1: ms.Label("nucleus")}
    np.testing.assert_allclose(image.affine, np.diag([1, 2, 3, 1]))


def test_ngff_zarr_reads_our_store_and_we_read_its_store(tmp_path):
    ms.write(tmp_path / "ours.ome.zarr", ms.Image(VALUES, np.diag([3, 2, 0.5, 1]), unit="um"))
    multiscales = ngff_zarr.from_ngff_zarr(str(tmp_path / "ours.ome.zarr"))
    np.testing.assert_array_equal(multiscales.images[0].data, VALUES)
    assert multiscales.images[0].scale == {"z": 3, "y": 2, "x": 0.5}

    ngff_zarr.to_ngff_zarr(str(tmp_path / "reference.ome.zarr"), multiscales, version="0.5")
    assert_same_image(ms.read(tmp_path / "reference.ome.zarr"), ms.read(tmp_path / "ours.ome.zarr"))
