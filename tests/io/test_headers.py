"""Files of other programs: each header field that changes the meaning is applied."""

import bz2
import gzip
import struct

import imagecodecs
import mrcfile
import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

import napari_medseg as ms
from napari_medseg import io
from tests.grids import assert_same_image, create_noise_image
from tests.io.volumes import AFFINE, create_volume

VALUES = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)

# NIfTI and Analyze


@pytest.mark.parametrize("image_class", [nib.Nifti2Image, nib.Nifti1Pair, nib.AnalyzeImage])
def test_other_nibabel_formats(tmp_path, image_class):
    path = tmp_path / ("a.nii" if image_class is nib.Nifti2Image else "a.hdr")
    nib.save(image_class(create_volume().data.T, np.diag([2.0, 3, 4, 1])), path)
    expected = ms.read(nib.load(path, mmap=False).slicer[:])
    if image_class is not nib.Nifti2Image:
        (tmp_path / "a.img.gz").write_bytes(gzip.compress((tmp_path / "a.img").read_bytes()))
        (tmp_path / "a.img").unlink()
        assert io.list_source_files(path) == [path, tmp_path / "a.img.gz"]
    assert_same_image(ms.read(path), expected)
    np.testing.assert_array_equal(expected.data, create_volume().data)


def test_nifti_scale_factor_is_applied(tmp_path, any_size):
    nib.save(nib.Nifti1Image(create_volume().data.T, np.eye(4), dtype=np.int16), tmp_path / "a.nii.gz")
    np.testing.assert_allclose(ms.read(tmp_path / "a.nii.gz").data, create_volume().data, atol=0.01)


@pytest.mark.parametrize(("slope", "cal_max", "expected_slope"), [(-1.05, 23, 1), (2, 23, 1), (2, 46, 2), (2, 0, 2)])
def test_analyze_scale_factor_must_agree_with_range(tmp_path, slope, cal_max, expected_slope):
    header = nib.Spm2AnalyzeHeader()
    header.set_data_shape(VALUES.T.shape)
    header.set_data_dtype(np.uint8)
    header["scl_slope"], header["scl_inter"], header["glmax"], header["cal_max"] = slope, 0, 23, cal_max
    (tmp_path / "a.hdr").write_bytes(header.binaryblock)
    (tmp_path / "a.img").write_bytes(VALUES)
    np.testing.assert_array_equal(ms.read(tmp_path / "a.hdr").data, expected_slope * VALUES)


@pytest.mark.parametrize("axes", [("time", "channel"), ("channel", "time")])
def test_nifti_stores_time_as_fourth_dimension(tmp_path, axes):
    image = create_noise_image((2, 2, 3, 4, 5), axes=axes, unit="mm", frame_seconds=2.5)
    ms.write(tmp_path / "a.nii", image)
    reference = nib.load(tmp_path / "a.nii")
    expected = image.select_index("time", 1).select_index("channel", 0).data
    np.testing.assert_array_equal(reference.dataobj[..., 1, 0].T, expected)
    assert reference.header["pixdim"][4] == 2.5


@pytest.mark.parametrize("code", range(5))
def test_nifti_copy_keeps_space_and_overlays_its_source(tmp_path, code):
    source = nib.Nifti1Image(VALUES, None)
    source.set_qform(np.diag([2, 3, 4, 1]), code)
    source.set_sform(np.diag([2, 3, 4, 1]), code)
    source.header["cal_min"], source.header["cal_max"] = 2, 20
    nib.Nifti1Image(VALUES, None, source.header).to_filename(tmp_path / "in.nii")
    image = ms.read(tmp_path / "in.nii")
    ms.write(tmp_path / "out.nii", image.with_data(image.data))
    assert image.window == (2, 20)
    assert nib.load(tmp_path / "out.nii").header["sform_code"] == code
    np.testing.assert_allclose(nib.load(tmp_path / "out.nii").affine, nib.load(tmp_path / "in.nii").affine)
    assert_same_image(ms.read(sitk.ReadImage(tmp_path / "in.nii")), image)
    assert_same_image(ms.read(sitk.ReadImage(tmp_path / "out.nii")), image)


# NRRD and MetaImage


def write_nrrd(path, *fields, content=None, sizes="4 3 2", encoding="raw"):
    lines = ["NRRD0005", "type: uchar", f"dimension: {len(sizes.split())}", f"sizes: {sizes}", f"encoding: {encoding}"]
    path.write_bytes("\n".join([*lines, *fields, "\n"]).encode() + (VALUES.tobytes() if content is None else content))
    return path


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 4), (2, 2, 3, 4)])
@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_simpleitk_files(tmp_path, suffix, shape, compress, any_size):
    reference = sitk.GetImageFromArray(create_noise_image(shape, np.int16).data, isVector=False)
    reference.SetSpacing([0.5, 2, 3, 1][: len(shape)])
    reference.SetOrigin([7, -8, 9, 0][: len(shape)])
    direction = np.eye(len(shape))
    direction[:2, :2] = [[0.6, -0.8], [0.8, 0.6]]
    reference.SetDirection(direction.ravel())
    sitk.WriteImage(reference, path := tmp_path / f"a{suffix}", compress)
    assert_same_image(ms.read(path), ms.read(reference))
    assert set(io.list_source_files(path)) == set(tmp_path.iterdir())


@pytest.mark.parametrize(
    "fields",
    [
        ["space dimension: 3", "space directions: (0.5,0,0) (0,0.5,0) (0,0,2)", "space units:" + ' "microns"' * 3],
        ["spacings: 0.5 0.5 0.002", 'units: "um" "um" "mm"'],
        ["axis mins: 0 0 0", "axis maxs: 2 1.5 4", "units:" + ' "micrometres"' * 3],
    ],
)
def test_nrrd_units_are_applied(tmp_path, fields):
    assert ms.read(write_nrrd(tmp_path / "a.nrrd", *fields)).in_unit("um").spacing == pytest.approx([2, 0.5, 0.5])


@pytest.mark.parametrize("space", ["right-anterior-superior", "LAS", "left-posterior-superior"])
def test_nrrd_space_agrees_with_itk(tmp_path, space):
    fields = [f"space: {space}", "space directions: (0,1,0) (-2,0,0) (0,0,3)", "space origin: (5,6,7)"]
    assert_same_image(ms.read(path := write_nrrd(tmp_path / "a.nrrd", *fields)), ms.read(sitk.ReadImage(path)))


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize(("kind", "expected_axis"), [("list", "time"), ("time", "time"), ("vector", "channel")])
def test_nrrd_axis_kinds_are_applied(tmp_path, kind, expected_axis, position, any_size):
    values = create_noise_image((2, 3, 4, 5)).data
    header = {
        "space": "LPS",
        "kinds": np.insert(np.array(["domain"] * 3), position, kind).tolist(),
        "space directions": np.insert(np.diag([1.0, 2, 3]), position, np.nan, axis=0),
        "spacings": np.insert(np.full(3, np.nan), position, 500),
        "units": np.insert(np.array(["mm"] * 3), position, "ms").tolist(),
    }
    nrrd.write(str(tmp_path / "a.nrrd"), np.moveaxis(values.T, -1, position), header)
    image = ms.read(tmp_path / "a.nrrd")
    assert_same_image(image, ms.Image(values, np.diag([3, 2, 1, 1])))
    assert (image.axes, image.frame_seconds) == ((expected_axis,), 0.5 if expected_axis == "time" else None)


def test_nrrd_plane_in_3d_space_keeps_its_position(tmp_path):
    fields = ["space: LPS", "space directions: (2,0,0) (0,0,3)", "space origin: (5,6,7)"]
    image = ms.read(write_nrrd(tmp_path / "a.nrrd", *fields, sizes="4 6"))
    assert image.shape == (1, 6, 4)
    assert ms.Linear(image.affine)([0, 1, 1]).tolist() == [10, 6, 7]


@pytest.mark.parametrize(
    ("encoding", "field", "content"),
    [
        ("raw", "# values, then padding", VALUES.tobytes() + b"padding"),
        ("raw", "byte skip: -1", b"padding" + VALUES.tobytes()),
        ("raw", "byteskip: 3", b"abc" + VALUES.tobytes()),
        ("gzip", "line skip: 1", b"a line\n" + gzip.compress(VALUES.tobytes())),
        ("gzip", "byte skip: 3", gzip.compress(b"abc" + VALUES.tobytes())),
        ("bzip2", "#", bz2.compress(VALUES.tobytes())),
        ("hex", "#", VALUES.tobytes().hex("\n", 8).encode()),
        ("ascii", "#", " ".join(map(str, VALUES.ravel())).encode()),
    ],
    ids=range(8),
)
def test_nrrd_encodings_and_skips(tmp_path, encoding, field, content, any_size):
    (tmp_path / "a.data").write_bytes(content)
    write_nrrd(tmp_path / "a.nhdr", field, "data file: a.data", content=b"", encoding=encoding)
    write_nrrd(tmp_path / "a.nrrd", field, content=content, encoding=encoding)
    for name in ("a.nhdr", "a.nrrd"):
        np.testing.assert_array_equal(ms.read(tmp_path / name).data, VALUES)


def write_metaimage(path, *fields):
    path.write_text("\n".join(["NDims = 3", "DimSize = 4 3 2", "ElementType = MET_UCHAR", *fields, ""]))
    return path


@pytest.mark.parametrize("field", ["slice%02d.raw 1 2 1", "LIST\nslice01.raw\nslice02.raw"])
def test_values_in_one_file_per_slice(tmp_path, field):
    for index, plane in enumerate(VALUES, 1):
        (tmp_path / f"slice{index:02}.raw").write_bytes(plane)
    write_nrrd(tmp_path / "a.nhdr", f"data file: {field}", content=b"")
    write_metaimage(tmp_path / "a.mhd", f"ElementDataFile = {field}")
    for name in ("a.nhdr", "a.mhd"):
        np.testing.assert_array_equal(ms.read(tmp_path / name).data, VALUES)


@pytest.mark.parametrize(("header_size", "prefix", "suffix"), [(0, b"", b"abc"), (3, b"abc", b"de"), (-1, b"abc", b"")])
def test_metaimage_header_size_and_synonyms(tmp_path, header_size, prefix, suffix, any_size):
    (tmp_path / "a.raw").write_bytes(prefix + VALUES.tobytes() + suffix)
    fields = [f"HeaderSize = {header_size}", "ElementSize = 1 2 3", "Position = 4 5 6", "ElementDataFile = a.raw"]
    path = write_metaimage(tmp_path / "a.mhd", *fields)
    assert_same_image(ms.read(path), ms.Image(VALUES, [[3, 0, 0, 6], [0, 2, 0, 5], [0, 0, 1, 4], [0, 0, 0, 1]]))


# MRC


def write_imod_file(path, values, flags, **fields):
    with mrcfile.new(path, values) as file:
        file.voxel_size = 10
        for name, value in fields.items():
            file.header[name] = value
    with path.open("r+b") as file:
        file.seek(152)
        file.write(b"IMOD" + struct.pack("<i", flags))
    return path


@pytest.mark.parametrize(("flags", "expected"), [(1, [0, 1, 255]), (0, [128, 129, 127])])
def test_imod_bytes_are_unsigned(tmp_path, flags, expected, any_size):
    path = write_imod_file(tmp_path / "a.mrc", np.int8([[-128, -127, 127]] * 2), flags)
    assert np.asarray(ms.read(path))[0].tolist() == expected


@pytest.mark.parametrize(("flags", "version", "sign"), [(1, 0, -1), (5, 0, 1), (1, 20140, 1)])
def test_imod_origin_sign(tmp_path, flags, version, sign):
    path = write_imod_file(tmp_path / "a.rec", np.float32(VALUES), flags, origin=(1, 2, 3), nversion=version)
    assert ms.read(path).affine[:3, 3].tolist() == [3 * sign, 2 * sign, sign]


def test_mrc_axis_order_is_applied(tmp_path):
    with mrcfile.new(tmp_path / "a.map", create_volume().data) as file:
        file.header.mapc, file.header.mapr, file.header.maps = 3, 1, 2
        file.header.mx, file.header.my, file.header.mz = 9, 6, 11
        file.header.cella = (9 * 1, 6 * 2, 11 * 3)
    np.testing.assert_allclose(ms.read(tmp_path / "a.map").affine[:3, :3], [[0, 0, 3], [2, 0, 0], [0, 1, 0]])


@pytest.mark.parametrize("dtype", ["<f2", ">f4"])
def test_mrc_without_map_id_machine_stamp_or_cell(tmp_path, dtype):
    values = create_volume().data.astype(dtype)
    with mrcfile.new(tmp_path / "a.mrc", values) as file:
        file.header.map, file.header.machst, file.header.cella = b"", 0, (0, 0, 0)
    image = ms.read(tmp_path / "a.mrc")
    np.testing.assert_array_equal(image.data, values)
    assert (image.spacing.tolist(), image.particles) == ([1, 1, 1], True)


# TIFF, PNG, JPEG and NumPy


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (2, 4), "metadata": {"axes": "ZYX", "spacing": 3, "unit": "micron"}},
        {
            "ome": True,
            "compression": "zlib",
            "metadata": {"axes": "ZYX", "PhysicalSizeZ": 3, "PhysicalSizeY": 0.25, "PhysicalSizeX": 0.5},
        },
    ],
    ids=["ImageJ", "OME"],
)
def test_tiff_spacing_is_applied(tmp_path, options, any_size):
    tifffile.imwrite(tmp_path / "a.tif", create_volume().data, **options)
    image = ms.read(tmp_path / "a.tif")
    assert_same_image(image, ms.Image(create_volume().data, np.diag([3, 0.25, 0.5, 1]), unit="um"))
    assert image.unit == "um"


def test_tiff_display_settings_are_read(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", VALUES[0], imagej=True, metadata={"min": 2, "max": 9})
    tifffile.imwrite(tmp_path / "b.tif", VALUES[0], photometric="miniswhite")
    images = [ms.read(tmp_path / name) for name in ("a.tif", "b.tif")]
    assert [(image.window, image.inverted) for image in images] == [((2, 9), False), (None, True)]


def test_directory_of_tiff_slices_keeps_pixel_size(tmp_path):
    for index, plane in enumerate(VALUES):
        tifffile.imwrite(tmp_path / f"{index}.tif", plane, imagej=True, resolution=(4, 2), metadata={"unit": "micron"})
    image = ms.read(tmp_path)
    assert (image.unit, image.spacing[1:].tolist()) == ("um", [0.5, 0.25])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_directory_of_gray_color_pngs_is_a_volume(tmp_path, dtype):
    values = create_volume(dtype=dtype).data
    for index, plane in enumerate(values, 7):
        (tmp_path / f"slice {index}.png").write_bytes(imagecodecs.png_encode(np.dstack([plane] * 3)))
    np.testing.assert_array_equal(ms.read(tmp_path).data, values)
    np.testing.assert_array_equal(ms.read(tmp_path / "slice 7.png").data, values[0])


def test_color_jpeg_has_channels(tmp_path):
    (tmp_path / "a.jpg").write_bytes(imagecodecs.jpeg8_encode(np.full((8, 8, 3), [200, 100, 0], np.uint8)))
    image = ms.read(tmp_path / "a.jpg")
    assert image.axes == ("channel",)
    np.testing.assert_allclose(image.data[:, 4, 4], [200, 100, 0], atol=3)


def test_fortran_ordered_npy(tmp_path, any_size):
    np.save(tmp_path / "a.npy", np.asfortranarray(VALUES))
    np.testing.assert_array_equal(ms.read(tmp_path / "a.npy").data, VALUES)


# Our files, after another program has edited their header


def test_edited_nifti_header_takes_precedence(tmp_path):
    image = create_noise_image((2, 3, 3, 4, 5), axes=["time", "channel"], frame_seconds=2)
    ms.write(tmp_path / "a.nii", image)
    edited = nib.load(tmp_path / "a.nii")
    edited.header.set_xyzt_units("micron", "sec")
    edited.header["pixdim"][4] = 7
    edited.to_filename(tmp_path / "b.nii")
    actual = ms.read(tmp_path / "b.nii")
    assert (actual.axes, actual.unit, actual.frame_seconds) == (image.axes, "um", 7)


def test_metadata_of_another_array_is_ignored(tmp_path):
    ms.write(tmp_path / "a.nii", create_noise_image((2, 3, 4, 5), axes=["class"]))
    source = nib.load(tmp_path / "a.nii")
    nib.save(nib.Nifti1Image(source.get_fdata().swapaxes(2, 3), source.affine, source.header), tmp_path / "b.nii")
    assert ms.read(tmp_path / "b.nii").shape == (3, 2, 4, 5)


@pytest.mark.parametrize(
    ("old", "new", "expected_spacing"), [('Z="2.5"', 'Z="3"', [3, 0.8, 1.25]), ('"mm"', '"m"', [2500, 800, 1250])]
)
def test_edited_ome_tiff_spacing_takes_precedence(tmp_path, old, new, expected_spacing):
    ms.write(path := tmp_path / "a.ome.tif", create_volume("flipped", np.uint8, legend={1: ms.Label("cell")}))
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace(old, new).encode())
    image = ms.read(path).in_unit("mm")
    np.testing.assert_allclose(np.diag(image.affine)[:3], np.multiply(expected_spacing, [-1, 1, -1]))
    assert image.legend == {1: ms.Label("cell")}


@pytest.mark.parametrize(
    ("field", "value", "expected_affine"),
    [("nxstart", 2, np.eye(4) + np.diag([0, 0, 2], 1)), ("mx", 2, np.diag([1, 1, 2, 1]))],
)
def test_edited_mrc_header_takes_precedence(tmp_path, field, value, expected_affine):
    ms.write(path := tmp_path / "a.mrc", ms.Image(VALUES, unit="angstrom", legend={1: ms.Label("cell")}))
    with mrcfile.open(path, "r+") as file:
        file.header[field] = value
    assert_same_image(ms.read(path), ms.Image(VALUES, expected_affine))
    assert ms.read(path).legend == {1: ms.Label("cell")}


def test_edited_nrrd_unit_takes_precedence(tmp_path):
    ms.write(path := tmp_path / "a.nrrd", create_volume(legend={}, dtype=np.uint8))
    path.write_bytes(path.read_bytes().replace(b'"mm"', b'"um"'))
    np.testing.assert_allclose(ms.read(path).in_unit("um").affine, AFFINE)
