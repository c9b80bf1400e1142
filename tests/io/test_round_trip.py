"""Every written format reads back, here and in the libraries that other programs use."""

import zlib

import dask.array as da
import mrcfile
import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
import slicerio
from hypothesis import given
from hypothesis import strategies as st

import napari_medseg as ms
from napari_medseg import io
from tests.grids import ORIENTATIONS, assert_same_image, create_noise_image
from tests.io.volumes import AFFINE, create_volume

SUFFIXES = [suffix for suffix in io.WRITE_SUFFIXES if suffix not in (".star", ".seg.nrrd")]
METADATA_SUFFIXES = [".nii.gz", ".nrrd", ".mha", ".mrc", ".tif", ".ome.tif", ".ome.zarr"]
AXES = [
    (),
    ("time",),
    ("channel",),
    ("class",),
    ("image",),
    ("time", "channel"),
    ("channel", "time"),
    ("time", "class"),
]


@pytest.mark.parametrize("orientation", ORIENTATIONS)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_volume_survives_round_trip(tmp_path, suffix, orientation, any_size):
    ms.write(tmp_path / f"a{suffix}", create_volume(orientation))
    assert_same_image(ms.read(tmp_path / f"a{suffix}"), create_volume(orientation))
    assert [path.name for path in tmp_path.iterdir()] == [f"a{suffix}"]


@pytest.mark.parametrize("suffix", METADATA_SUFFIXES)
@given(
    axes=st.sampled_from(AXES),
    leading_shape=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    spatial_shape=st.lists(st.integers(1, 5), min_size=2, max_size=3),
    dtype=st.sampled_from(["u1", "i2", ">u2", "f4"]),
    unit=st.sampled_from(["um", "angstrom", None]),
    lazy=st.booleans(),
)
def test_any_axes_survive_round_trip(tmp_path_factory, suffix, axes, leading_shape, spatial_shape, dtype, unit, lazy):
    affine = AFFINE[-len(spatial_shape) - 1 :, -len(spatial_shape) - 1 :]
    image = create_noise_image((*leading_shape[: len(axes)], *spatial_shape), dtype, affine, axes=axes, unit=unit)
    path = tmp_path_factory.mktemp("round_trip") / f"a{suffix}"
    with pytest.MonkeyPatch.context() as patch:
        if lazy:
            patch.setattr("napari_medseg.io.stores.LAZY_BYTES", 1)
        ms.write(path, image.replace(data=da.from_array(image.data, 2)) if lazy else image)
        actual = ms.read(path)
    assert (actual.axes, actual.unit) == (axes, unit)
    assert_same_image(actual, image)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha", ".mrc", ".tif"])
def test_three_leading_axes_survive_round_trip(tmp_path, suffix, any_size):
    image = create_noise_image((2, 3, 4, 2, 5, 6), affine=AFFINE, axes=["class", "time", "channel"])
    ms.write(tmp_path / f"a{suffix}", image)
    assert_same_image(ms.read(tmp_path / f"a{suffix}"), image)


@pytest.mark.parametrize("label_count", [2, 1000])
@pytest.mark.parametrize("suffix", METADATA_SUFFIXES)
def test_legend_survives_round_trip(tmp_path, suffix, label_count):
    legend = {value: ms.Label(f"Région \\ {value}", (0.1, 0.2, 0.3)) for value in range(1, label_count + 1)}
    ms.write(path := tmp_path / f"a{suffix}", create_volume(dtype=np.uint16, legend=legend))
    assert ms.read(path).legend == legend
    if suffix == ".mrc":
        assert mrcfile.validate(path)
    if suffix in (".nrrd", ".mha"):
        np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)), create_volume(dtype=np.uint16))


@pytest.mark.parametrize("orientation", ORIENTATIONS)
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha", ".seg.nrrd", ".mgz"])
def test_other_libraries_agree_on_voxel_positions(tmp_path, suffix, orientation):
    image = create_volume(orientation, np.uint8)
    ms.write(path := tmp_path / f"a{suffix}", image)
    lps = ms.Linear(image.affine)([1, 2, 3])[::-1]
    if suffix != ".mgz":
        reference = sitk.ReadImage(path)
        assert reference[reference.TransformPhysicalPointToIndex(lps)] == image.data[1, 2, 3]
        np.testing.assert_allclose(reference.TransformIndexToPhysicalPoint([3, 2, 1]), lps, atol=1e-4)
        assert_same_image(ms.read(reference), image)
    if suffix in (".nii.gz", ".mgz"):
        reference = nib.load(path)
        np.testing.assert_allclose(nib.affines.apply_affine(reference.affine, [3, 2, 1]), lps * [-1, -1, 1], atol=1e-4)
        assert_same_image(ms.read(reference), image)


@pytest.mark.parametrize("axis", ["time", "class"])
@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_simpleitk_reads_leading_axis(tmp_path, suffix, axis):
    image = create_noise_image((2, 3, 4, 5), affine=AFFINE, axes=[axis], unit="mm")
    ms.write(tmp_path / f"a{suffix}", image)
    reference = sitk.ReadImage(tmp_path / f"a{suffix}")
    values = sitk.GetArrayFromImage(reference)
    np.testing.assert_array_equal(values if reference.GetDimension() == 4 else np.moveaxis(values, -1, 0), image.data)
    assert_same_image(ms.read(reference), image)


@pytest.mark.parametrize("chunks", [(3, 5, 100, 50), (3, 2, 90, 50), (3, 7, 40, 20)], ids=["slabs", "rows", "cubes"])
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_parallel_compression_gives_one_valid_stream(tmp_path, suffix, chunks, any_size, monkeypatch):
    monkeypatch.setattr("napari_medseg.io.writing._MIN_TASK_VOXELS", 1)
    monkeypatch.setattr("napari_medseg.io.raw_writer._SEGMENT_BYTES", 2**16)
    values = create_noise_image((3, 12, 100, 50), axes=["class"]).data
    ms.write(path := tmp_path / f"a{suffix}", ms.Image(da.from_array(values, chunks), axes=["class"]))
    if suffix == ".nrrd":
        actual = nrrd.read(str(path))[0]
    else:  # zlib verifies the checksum, and stops after the first member of a gzip file
        actual = nib.Nifti1Image.from_bytes(zlib.decompress(path.read_bytes(), wbits=31)).get_fdata()
    np.testing.assert_array_equal(actual.T, values)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_scaled_integers_are_read_by_other_libraries(tmp_path, dtype):
    image = create_volume()
    paths = [tmp_path / "a.nii.gz", tmp_path / "a.tif"]
    scalings = dict.fromkeys(paths, io.ScaledIntegers(dtype, -20, 100))
    io.write_with_callback(dict.fromkeys(paths, image), None, scalings=scalings)
    assert nib.load(paths[0]).get_data_dtype() == dtype
    for actual in (ms.read(paths[0]), ms.read(nib.load(paths[0])), ms.read(sitk.ReadImage(paths[0]))):
        np.testing.assert_allclose(actual.data, image.data, atol=0.51 * 120 / np.iinfo(dtype).max)
    assert_same_image(ms.read(paths[1]), image)
    with pytest.raises(ms.InputError, match="widen low and high"):
        io.write_with_callback(
            {paths[0]: image}, None, overwrite=True, scalings={paths[0]: io.ScaledIntegers(dtype, 0, 1)}
        )


def test_slicer_reads_names_and_colors(tmp_path):
    legend = {1: ms.Label("Gray matter", (1.0, 0.5, 0.0)), 4: ms.Label("=White", (0.0, 0.0, 1.0))}
    ms.write(tmp_path / "a.seg.nrrd", ms.Image(np.uint8([[[0, 1], [4, 4]]] * 2), AFFINE, unit="mm", legend=legend))
    segments = slicerio.read_segmentation(str(tmp_path / "a.seg.nrrd"))["segments"]
    assert {segment["labelValue"]: ms.Label(segment["name"], tuple(segment["color"])) for segment in segments} == legend
    assert ms.read(tmp_path / "a.seg.nrrd").legend == legend


def test_slicer_segment_keeps_id_and_terminology(tmp_path):
    fields = {"ID": "Segment_2", "Name": "Liver", "LabelValue": "1", "Layer": "0", "Tags": "TerminologyEntry:SCT^1|"}
    header = {f"Segment0_{key}": value for key, value in fields.items()}
    nrrd.write(str(tmp_path / "in.seg.nrrd"), np.uint8([[[1, 2]] * 2] * 2), header)
    ms.write(tmp_path / "out.seg.nrrd", ms.read(tmp_path / "in.seg.nrrd"))
    actual = nrrd.read_header(str(tmp_path / "out.seg.nrrd"))
    assert {key: actual[f"Segment0_{key}"] for key in fields} == fields
    assert actual["Segment1_ID"] != actual["Segment0_ID"]


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_mrc_header_alone_locates_each_voxel(tmp_path, orientation):
    """Except for a rotation, which a cell cannot have. A mirrored grid must be stored flipped."""
    image = create_volume(orientation, unit="angstrom")
    ms.write(path := tmp_path / "a.mrc", image)
    assert mrcfile.validate(path)
    with mrcfile.open(path, "r+") as file:
        file.header.label[1:] = b""
    actual = ms.read(path)
    positions = [
        ms.Linear(source.affine)(np.transpose(np.unravel_index(np.argsort(source.data, axis=None)[:4], source.shape)))
        for source in (actual, image)
    ]
    assert np.linalg.det(np.diff(positions[0], axis=0)) == pytest.approx(np.linalg.det(np.diff(positions[1], axis=0)))
    if orientation != "oblique":
        np.testing.assert_allclose(*positions, atol=1e-4)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mgz", ".nrrd", ".mha", ".mrc", ".tif", ".ome.zarr"])
def test_path_may_have_any_characters(tmp_path, suffix):
    path = tmp_path / "é 脳 [1]" / f"Снимок 1.5{suffix.upper()}"
    ms.write(path, create_volume())
    assert_same_image(ms.read(str(path)), create_volume())
