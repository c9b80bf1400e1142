import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk

import napari_medseg as ms
from tests.grids import ORIENTATIONS, create_rigid_matrix, reorient_image
from tests.io.volumes import create_volume

RIGID = ms.Linear(create_rigid_matrix((5, -3, 4), (1, 0.5, -1)), "mm")
GRID = reorient_image(create_volume("oblique"))
VECTORS = np.random.default_rng(0).normal(0, 0.3, (3, *GRID.shape))
FIELD = ms.DisplacementField(VECTORS, GRID.affine, "mm")
COMPOSITE = ms.BSpline(VECTORS, GRID.affine, "mm").then(RIGID)
POINTS = ms.Linear(GRID.affine)(np.random.default_rng(1).uniform(1.5, 3.5, (20, 3)))


def assert_same_mapping(itk_transform, transform, tolerance=1e-5):
    points = POINTS[:, -transform.ndim :]
    actual = [itk_transform.TransformPoint(point[::-1])[::-1] for point in points.tolist()]
    np.testing.assert_allclose(actual, transform(points), atol=tolerance)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_simpleitk_reproduces_resampled_image(tmp_path, orientation):
    fixed = create_volume(orientation)
    moving = ms.Image(np.random.default_rng(0).random((50, 50, 50), np.float32), create_rigid_matrix(shift=[-25] * 3))
    ms.write_many({tmp_path / "fixed.mha": fixed, tmp_path / "moving.mha": moving})
    ms.write_transform(tmp_path / "a.tfm", RIGID)
    images = [sitk.ReadImage(tmp_path / name) for name in ("moving.mha", "fixed.mha")]
    expected = sitk.GetArrayFromImage(sitk.Resample(*images, sitk.ReadTransform(tmp_path / "a.tfm")))
    is_inside = expected > 0
    assert is_inside.mean() > 0.3
    np.testing.assert_allclose(ms.apply(RIGID, moving, like=fixed).data[is_inside], expected[is_inside], atol=1e-3)


@pytest.mark.parametrize("transform", [RIGID, FIELD, COMPOSITE, FIELD.then(RIGID)], ids=range(4))
@pytest.mark.parametrize("suffix", [".tfm", ".txt", ".h5"])
def test_transform_round_trip_agrees_with_itk(tmp_path, suffix, transform):
    ms.write_transform(path := tmp_path / f"a{suffix}", transform)
    np.testing.assert_allclose(ms.read_transform(path)(POINTS), transform(POINTS), atol=1e-6)
    assert_same_mapping(sitk.ReadTransform(path), transform)


@pytest.mark.parametrize(("transform", "tolerance"), [(FIELD, 1e-4), (COMPOSITE, 1e-7)], ids=["field", "B-spline"])
def test_large_grid_is_rounded_in_text(tmp_path, monkeypatch, transform, tolerance):
    ms.write_transform(tmp_path / "exact.tfm", transform)
    monkeypatch.setattr("napari_medseg.io.transforms.itk_text._MAX_EXACT_PARAMETER_COUNT", 1)
    ms.write_transform(path := tmp_path / "rounded.tfm", transform)
    assert path.stat().st_size < (tmp_path / "exact.tfm").stat().st_size * (0.5 if transform is FIELD else 0.6)
    assert_same_mapping(sitk.ReadTransform(path), transform, tolerance)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_displacement_field_agrees_with_itk(tmp_path, suffix, ndim):
    field = FIELD if ndim == 3 else ms.DisplacementField(VECTORS[:2, 0], [[20, 0, -50], [0, 15, -50], [0, 0, 1]], "mm")
    in_microns = field.in_unit("um")
    ms.write_transform(path := tmp_path / f"a{suffix}", ms.Image(in_microns.vectors, in_microns.affine, unit="um"))
    assert_same_mapping(sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64)), field, 1e-4)
    np.testing.assert_allclose(ms.read_transform(path)(POINTS[:, -ndim:]), field(POINTS[:, -ndim:]), atol=1e-4)


@pytest.mark.parametrize("suffix", [".mat", ".tfm", ".h5"])
@pytest.mark.parametrize(
    "reference",
    [
        sitk.Euler3DTransform((10, -20, 5), 0.1, 0.2, -0.3, (1, 2, 3)),
        sitk.Similarity2DTransform(1.2, 0.4, (1, 2), (30, 5)),
        sitk.AffineTransform((1, 0.2, -0.1, 0.9), (1, 2), (30, 5)),
        sitk.VersorRigid3DTransform((0, 0.6, 0.8), 0.3, (1, 2, 3), (10, -20, 5)),
        sitk.TranslationTransform(3, (1, 2, 3)),
    ],
    ids=lambda transform: transform.GetName(),
)
def test_itk_linear_classes_are_read(tmp_path, reference, suffix):
    sitk.WriteTransform(reference, tmp_path / f"a{suffix}")
    assert_same_mapping(reference, ms.read_transform(tmp_path / f"a{suffix}"))


@pytest.mark.parametrize("suffix", [".TFM", ".MAT", ".H5"])
def test_suffix_may_be_upper_case(tmp_path, suffix):
    ms.write_transform(tmp_path / f"a{suffix}", RIGID)
    np.testing.assert_allclose(ms.read_transform(tmp_path / f"a{suffix}").matrix, RIGID.matrix)


def test_text_as_windows_editors_save_it(tmp_path):
    ms.write_transform(path := tmp_path / "a.tfm", RIGID)
    path.write_text("\n" + path.read_text().replace(" ", " \t").rstrip(), "utf-8-sig", newline="\r\n")
    np.testing.assert_allclose(ms.read_transform(path).matrix, RIGID.matrix)


@pytest.mark.parametrize(
    ("edit", "expected_message"),
    [
        (lambda text: text + text, "2 separate transforms"),
        (lambda text: text.replace("0.5", "0,5"), "line 4.*decimal points"),
        (lambda text: text.replace(" 0.5", ""), "11 Parameters instead of 12"),
        (lambda text: text[: text.index("Fixed")], "lacks Parameters or FixedParameters"),
        (lambda text: text.replace("Affine", "Euler3D"), "12 Parameters"),
        (lambda text: "1 0 0 0\n0 1 0 0\n", "not part of an ITK transform"),
    ],
)
def test_invalid_text_is_refused(tmp_path, edit, expected_message):
    ms.write_transform(path := tmp_path / "a.tfm", RIGID)
    path.write_text(edit(path.read_text()))
    with pytest.raises(ms.InputError, match=expected_message):
        ms.read_transform(path)


@pytest.mark.parametrize("suffix", [".mat", ".h5"])
def test_truncated_binary_transform_is_refused_silently(tmp_path, suffix, capfd):
    ms.write_transform(path := tmp_path / f"a{suffix}", RIGID)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ms.InputError, match=path.name):
        ms.read_transform(path)
    assert not capfd.readouterr().err


def test_composite_is_refused_where_itk_could_not_read_it(tmp_path):
    with pytest.raises(ms.InputError, match=r"use \.tfm or \.h5"):
        ms.write_transform(tmp_path / "a.mat", COMPOSITE)


def write_ras_field(path, holds_positions, intent="vector", name="", first_parameter=0):
    """Write a translation by (1, 2, 3) in RAS."""
    vectors = np.moveaxis(np.indices((8, 8, 8), np.float32), 0, -1) * 10 * holds_positions + np.float32([1, 2, 3])
    field = nib.Nifti1Image(vectors[:, :, :, None], np.diag([10.0, 10, 10, 1]))
    field.header.set_intent(intent, name=name)
    field.header["intent_p1"] = first_parameter
    field.to_filename(path)
    return path


@pytest.mark.parametrize(
    "arguments",
    [(True, "vector", "Mapping"), (True, "vector", "NREG_TRANS"), (False, "vector", "NREG_TRANS", 1), (False, 1006)],
    ids=["SPM", "NiftyReg positions", "NiftyReg displacements", "NIfTI displacements"],
)
def test_ras_fields_are_converted(tmp_path, arguments):
    transform = ms.read_transform(write_ras_field(tmp_path / "a.nii", *arguments))
    np.testing.assert_allclose(transform([30.0, -20, -40]), [33, -22, -41], atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [((True,), "positions, not displacements"), ((False, 2006), "FSL"), ((True, "vector", "NREG_TRANS", 2), "spline")],
)
def test_other_fields_are_refused(tmp_path, arguments, expected_message):
    with pytest.raises(ms.InputError, match=expected_message):
        ms.read_transform(write_ras_field(tmp_path / "a.nii", *arguments))


def test_metadata_copied_from_another_image_does_not_reorder_components(tmp_path):
    ms.write(tmp_path / "labels.nii", create_volume(dtype=np.uint8, legend={1: ms.Label("cell")}))
    field = nib.load(write_ras_field(tmp_path / "a.nii", False, 1006))
    field.header.extensions += nib.load(tmp_path / "labels.nii").header.extensions
    field.to_filename(tmp_path / "b.nii")
    np.testing.assert_allclose(ms.read_transform(tmp_path / "b.nii")([30.0, -20, -40]), [33, -22, -41], atol=1e-4)


def test_nrrd_field_in_ras_is_converted(tmp_path):
    header = {"space": "RAS", "kinds": ["vector"] + ["domain"] * 3, "space directions": [[np.nan] * 3, *np.eye(3)]}
    nrrd.write(str(tmp_path / "a.nrrd"), np.full((4, 4, 4, 3), [1.0, 2, 3]).T, header)
    np.testing.assert_allclose(ms.read_transform(tmp_path / "a.nrrd")([1.0, -1, -1]), [4, -3, -2])
