"""Files that release 0.1.0 wrote open with the same values, geometry and metadata.

To write the files again, run this module as a script with that release installed.
"""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import napari_medseg as ms

DIRECTORY = Path(__file__).with_name("release_0_1")
LEGEND = {1: ms.Label("Gray matter", (0.5, 0.25, 0.125)), 2: ms.Label('Liquor "é" \\ 脳')}
FLIPPED = np.array([[-2.0, 0, 0, 5], [0, 0, -0.5, -7], [0, -1.25, 0, 9], [0, 0, 0, 1]])
ROTATION = np.eye(4)
ROTATION[:3, :3] = Rotation.from_rotvec([0.2, -0.1, 0.15]).as_matrix()
OBLIQUE = ROTATION @ FLIPPED
VECTORS = np.sin(np.arange(3 * 4 * 4 * 5)).reshape(3, 4, 4, 5)


def create_ramp(shape, affine=OBLIQUE, dtype=np.int16, unit="mm", **attributes):
    return ms.Image(np.arange(np.prod(shape)).reshape(shape).astype(dtype), affine, unit=unit, **attributes)


def create_pyramid():
    coarse = create_ramp((1, 2, 2), FLIPPED)
    return create_ramp((2, 4, 4), FLIPPED, np.float32, coarser=[coarse])


IMAGES = {
    # Equal lengths, so that the shape cannot reveal the swap of time and channel in NIfTI.
    "series": create_ramp((2, 2, 3, 4, 5), axes=["time", "channel"], frame_seconds=2.5),
    "channels_first": create_ramp((2, 3, 2, 4, 5), axes=["channel", "time"], frame_seconds=0.5),
    "movie": create_ramp((3, 4, 5), np.diag([0.2, 0.3, 1]), unit="um", axes=["time"]),
    "memberships": create_ramp((3, 2, 4, 5), dtype=np.float32, axes=["class"]),
    "labels": create_ramp((2, 4, 5), dtype=np.uint8, legend=LEGEND),
}
IMAGE_NAMES = [
    *(f"{name}{suffix}" for name in IMAGES for suffix in (".nii.gz", ".nrrd", ".mha", ".mrc", ".tif")),
    "series.ome.zarr",
    "channels_first.ome.zarr",
    "labels.ome.zarr",
]
FIELD = ms.DisplacementField(VECTORS, OBLIQUE, "mm")
TRANSFORMS = {
    "deformable.tfm": ms.BSpline(VECTORS, OBLIQUE, "mm").then(ms.Linear(ROTATION, "mm")),
    "rigid.mat": ms.Linear(OBLIQUE, "mm"),
    "field.tfm": FIELD,
    "field.nii.gz": FIELD,
    "field.nrrd": FIELD,
    "field.mha": FIELD,
}
FIELD_IMAGE_NAMES = ["field_image.nii.gz", "field_image.nrrd", "field_image.mha"]
POINTS = ms.Linear(OBLIQUE)(np.array([[1.2, 1.5, 1.7], [1.9, 1.1, 2.6]]))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", IMAGE_NAMES)
def test_image_is_unchanged(name, lazy, monkeypatch):
    if lazy:
        monkeypatch.setattr("napari_medseg.io.stores.LAZY_BYTES", 1)
    expected = IMAGES[name.split(".")[0]]
    actual = ms.read(DIRECTORY / name)
    np.testing.assert_array_equal(actual.data, expected.data)
    np.testing.assert_allclose(actual.affine, expected.affine, atol=1e-5)
    assert (actual.axes, actual.unit, actual.frame_seconds) == (expected.axes, expected.unit, expected.frame_seconds)
    assert actual.legend == ({} if name == "labels.mrc" else expected.legend)  # that release stored no names in MRC


def test_slicer_segmentation_is_unchanged():
    actual = ms.read(DIRECTORY / "labels.seg.nrrd")
    np.testing.assert_array_equal(actual.data, IMAGES["labels"].data % 3)
    assert [label.name for label in actual.legend.values()] == [label.name for label in LEGEND.values()]


def test_pyramid_levels_of_flipped_image_stay_aligned():
    image = ms.read(DIRECTORY / "pyramid.ome.zarr")
    (coarse,) = image.coarser
    np.testing.assert_allclose(np.linalg.solve(image.affine, coarse.affine)[:3, 3], [0, 0, 0.5], atol=1e-9)


@pytest.mark.parametrize("name", [*TRANSFORMS, *FIELD_IMAGE_NAMES])
def test_transform_is_unchanged(name):
    expected = TRANSFORMS.get(name, FIELD)
    np.testing.assert_allclose(ms.read_transform(DIRECTORY / name)(POINTS), expected(POINTS), atol=1e-5)


if __name__ == "__main__":
    for name in IMAGE_NAMES:
        ms.write(DIRECTORY / name, IMAGES[name.split(".")[0]])
    for name, transform in TRANSFORMS.items():
        ms.write_transform(DIRECTORY / name, transform)
    for name in FIELD_IMAGE_NAMES:
        ms.write(DIRECTORY / name, ms.Image(VECTORS, OBLIQUE, axes=["channel"], unit="mm"))
    ms.write(DIRECTORY / "labels.seg.nrrd", IMAGES["labels"].replace(data=IMAGES["labels"].data % 3))
    ms.write(DIRECTORY / "pyramid.ome.zarr", create_pyramid())
