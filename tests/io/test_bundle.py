import shutil
import tempfile
import zipfile

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import napari_medseg as ms
from napari_medseg import io
from napari_medseg.core.affines import from_matvec
from napari_medseg.io import stores

RNG = np.random.default_rng(0)
OBLIQUE = from_matvec(Rotation.from_rotvec([0.3, 0.2, 0.1]).as_matrix() * [3, -1, 0.7], [10, -20, 30])
SHEARED = from_matvec([[2, 0.5, 0], [0, 1, 0], [0, 0, 1]], [1, 2, 3])
PLANAR = from_matvec([[0.5, 0], [0, 0.25]], [4, 5])
VOLUME = RNG.random((4, 5, 6), np.float32)
LEGEND = {1: ms.Label("gray <matter> é", (0.25, 0.5, 1.0)), 7: ms.Label("CSF", (1.0, 0.0, 0.0))}
IMAGES = {
    "oblique": ms.Image(VOLUME, OBLIQUE, unit="mm", window=(0.25, 0.75), inverted=True),
    "sheared": ms.Image((VOLUME * 99).astype(np.int16), SHEARED, unit="mm"),
    "labels": ms.Image(np.uint16([0, 1, 7])[RNG.integers(0, 3, (4, 5, 6))], OBLIQUE, unit="mm", legend=LEGEND),
    "2d": ms.Image(VOLUME[0].astype(np.float16), PLANAR, unit="um"),
    "2d labels": ms.Image(np.eye(5, dtype=np.uint8), PLANAR, legend=LEGEND),
    "one slice": ms.Image(VOLUME[:1] > 0.5),
    "5d": ms.Image(RNG.random((2, 3, 4, 5, 6)), OBLIQUE, axes=["time", "channel"], unit="mm", frame_seconds=2),
    "long series": ms.Image(RNG.random((40, 2, 3, 4)), SHEARED, axes=["time"], unit="um", frame_seconds=2),
    "2d series": ms.Image(RNG.integers(0, 2, (40, 3, 4)), PLANAR, axes=["time"], legend=LEGEND),
    "particles": ms.Image(VOLUME, PLANAR, axes=["image"], unit="angstrom", particles=True),
}


def round_trip(path, *nodes):
    io.write_bundle(path, io.Bundle(nodes))
    return io.read_bundle(path).nodes


def assert_same_image(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)
    np.testing.assert_array_equal(actual.affine, expected.affine)
    for name in ("axes", "unit", "legend", "particles", "frame_seconds", "window", "inverted"):
        assert getattr(actual, name) == getattr(expected, name), name


def write_slicer_bundle(path, elements, files):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("My scene/My scene.mrml", f'<MRML version="Slicer 5.8.1 33241">{elements}</MRML>')
        for name, content in files.items():
            archive.writestr(f"My scene/Data/{name}", content)
    return path


def encode_nrrd(directory, values):
    sitk.WriteImage(sitk.GetImageFromArray(values), directory / "encoded.nrrd")
    return (directory / "encoded.nrrd").read_bytes()


@pytest.mark.parametrize("name", IMAGES)
def test_image_round_trip(tmp_path, name):
    (node,) = round_trip(tmp_path / "a.mrb", io.ImageNode(name, IMAGES[name], visible=False, opacity=0.5))
    assert (node.name, node.visible, node.opacity) == (name, False, 0.5)
    assert_same_image(node.image, IMAGES[name])


def test_order_names_and_state_round_trip(tmp_path):
    names = ["../a", "../a", '<b>&"é" 50%\n', ""]
    nodes = [
        io.ImageNode(names[0], IMAGES["oblique"], state={"gamma": np.float32(0.5)}),
        io.ImageNode(names[1], IMAGES["labels"]),
        io.PointsNode(names[2], np.ones((1, 3))),
        io.TransformNode(names[3], ms.Linear(OBLIQUE), state={"sizes": np.arange(2)}),
    ]
    io.write_bundle(tmp_path / "a.mrb", io.Bundle(nodes, {"options": {"classes": 3}}))
    bundle = io.read_bundle(tmp_path / "a.mrb")
    assert [node.name for node in bundle.nodes] == names
    assert [node.state for node in bundle.nodes] == [{"gamma": 0.5}, {}, {}, {"sizes": [0, 1]}]
    assert bundle.state == {"options": {"classes": 3}}
    assert list(ms.read_all(tmp_path / "a.mrb")) == ["../a", "../a [2]"]
    assert [path.name for path in tmp_path.iterdir()] == ["a.mrb"]


@pytest.mark.parametrize(("shape", "unit"), [((2, 3), "mm"), ((2, 2), "um"), ((0, 3), None)])
def test_points_round_trip(tmp_path, shape, unit):
    expected = io.PointsNode("a", RNG.random(shape), ("é", "b, c")[: shape[0]], unit, (1.0, 0.5, 0.0), False)
    (actual,) = round_trip(tmp_path / "a.mrb", expected)
    np.testing.assert_allclose(actual.points, expected.points, strict=True)
    assert (actual.labels, actual.unit, actual.color, actual.visible) == (expected.labels, unit, expected.color, False)


@pytest.mark.parametrize("affine", [OBLIQUE, PLANAR], ids=["3d", "2d"])
@pytest.mark.parametrize("is_deformable", [False, True])
def test_transform_round_trip(tmp_path, affine, is_deformable):
    ndim = len(affine) - 1
    expected = ms.Linear(affine, "um")
    if is_deformable:
        expected = ms.BSpline(RNG.normal(0, 0.1, (ndim, *[8] * ndim)), np.eye(ndim + 1), "um").then(expected)
    (node,) = round_trip(tmp_path / "a.mrb", io.TransformNode("a", expected))
    points = RNG.uniform(2, 5, (10, ndim))
    assert node.transform.unit == "um"
    np.testing.assert_allclose(node.transform(points), expected(points), atol=1e-5)


def test_particle_table_still_refers_to_its_stack(tmp_path):
    ms.write(tmp_path / "project/a.star", IMAGES["particles"])
    stack = ms.read(tmp_path / "project/a.star")
    (node,) = round_trip(tmp_path / "a.mrb", io.ImageNode("a", stack))
    pd.testing.assert_frame_equal(node.image.table["particles"], stack.table["particles"])
    ms.write(tmp_path / "out/b.star", node.image)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b.star"]


@pytest.fixture
def referencing_bundle(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "LAZY_BYTES", 1)
    source = tmp_path / "study/large.nii"
    ms.write(source, IMAGES["oblique"])
    image = ms.read(source).replace(affine=SHEARED, window=(0, 2))
    io.write_bundle(tmp_path / "study/a.mrb", io.Bundle([io.ImageNode("large", image, source=source)]))
    return tmp_path / "study/a.mrb"


@pytest.mark.parametrize("moved", ["nothing", "bundle", "both"])
def test_lazy_image_is_referenced(tmp_path, referencing_bundle, moved):
    path = referencing_bundle
    source = path.with_name("large.nii")
    with zipfile.ZipFile(path) as archive:
        assert not [name for name in archive.namelist() if "large" in name]
    if moved == "bundle":
        path = path.rename(tmp_path / "a.mrb")
        ms.write(tmp_path / "large.nii", VOLUME + 1)
    elif moved == "both":
        path = path.parent.rename(tmp_path / "renamed") / "a.mrb"
        ms.write(source, VOLUME + 1)
        source = path.with_name("large.nii")
    (node,) = io.read_bundle(path).nodes
    assert (node.source, node.image.lazy) == (source, True)
    assert_same_image(node.image, ms.Image(VOLUME, SHEARED, unit="mm", window=(0, 2)))


def test_missing_reference_is_named(referencing_bundle):
    referencing_bundle.with_name("large.nii").unlink()
    with pytest.raises(ms.InputError, match=r"large\.nii"):
        io.read_bundle(referencing_bundle)


def test_large_lazy_result_is_stored_beside_the_bundle(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "LAZY_BYTES", 1)
    image = ms.Image(da.from_array(VOLUME) * 2, OBLIQUE, unit="mm")
    (node,) = round_trip(tmp_path / "a.mrb", io.ImageNode("result", image))
    assert node.source.parent == tmp_path / "a_images"
    assert_same_image(node.image, image)


def test_failed_write_keeps_the_previous_bundle(tmp_path):
    round_trip(tmp_path / "a.mrb", io.ImageNode("a", IMAGES["oblique"]))
    previous = (tmp_path / "a.mrb").read_bytes()
    with pytest.raises(ms.InputError, match="shape"):
        io.write_bundle(tmp_path / "a.mrb", io.Bundle([io.PointsNode("a", np.ones((2, 4)))]), overwrite=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [previous]


def test_slicer_scene_is_read_under_its_transforms(tmp_path):
    labels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4) % 2
    elements = """
    <LinearTransform id="outer" name="outer" matrixTransformToParent="2 0 0 0  0 2 0 0  0 0 2 0  0 0 0 1"/>
    <LinearTransform id="inner" name="inner" references="transform:outer;"
      matrixTransformToParent="1 0 0 5  0 1 0 0  0 0 1 7  0 0 0 1"/>
    <Volume id="v" name="CT" references="display:vd;storage:vs;transform:inner;"/>
    <VolumeDisplay id="vd" window="80" level="40" autoWindowLevel="0"/>
    <VolumeArchetypeStorage id="vs" fileName="Data/CT%201%25.nrrd"/>
    <LabelMapVolume id="l" name="mask" displayNodeRef="ld" storageNodeRef="ls"/>
    <LabelMapVolumeDisplay id="ld" colorNodeID="c"/>
    <VolumeArchetypeStorage id="ls" fileName="Data/CT%201%25.nrrd"/>
    <ColorTable id="c" references="storage:cs;"/>
    <ColorTableStorage id="cs" fileName="Data/colors.ctbl"/>
    <MarkupsFiducial id="p" name="F" references="storage:ps;transform:inner;"/>
    <MarkupsFiducialStorage id="ps" fileName="Data/F.fcsv"/>
    <Model id="m" name="skull"/>
    <Model id="slice" name="Red Volume Slice" hideFromEditors="true"/>
    """
    files = {
        "CT 1%.nrrd": encode_nrrd(tmp_path, labels),
        "colors.ctbl": "# Color table\n0 background 0 0 0 0\n1 left_lung 255 0 0 255\n2 unused 0 0 0 255\n",
        "F.fcsv": "# CoordinateSystem = LPS\n1,1,2,3\n",
    }
    with pytest.warns(UserWarning, match="skull") as warnings:
        _, inner, volume, mask, points = io.read_bundle(write_slicer_bundle(tmp_path / "a.mrb", elements, files)).nodes
    assert len(warnings) == 1
    np.testing.assert_allclose(volume.image.affine, from_matvec(2 * np.eye(3), [14, 0, -10]))
    assert volume.image.window == (0, 80)
    assert mask.image.legend == {1: ms.Label("left lung", (1, 0, 0))}
    np.testing.assert_allclose(points.points, [[20, 4, -8]])
    np.testing.assert_allclose(inner.transform(points.points), [[3, 2, 1]])


def test_volume_under_a_deformation_is_resampled(tmp_path):
    values = np.zeros((8, 8, 8), np.float32)
    values[4, 4, 4] = 1
    shift = np.broadcast_to(np.reshape([0.0, 0, 2], (3, 1, 1, 1)), (3, 20, 20, 20))
    ms.write_transform(tmp_path / "t.h5", ms.DisplacementField(shift, from_matvec(np.eye(3), [-6] * 3), "mm"))
    elements = """
    <Volume id="v" name="a" references="storage:vs;transform:t;"/>
    <VolumeArchetypeStorage id="vs" fileName="Data/a.nrrd"/>
    <Transform id="t" name="t" references="storage:ts;"/><TransformStorage id="ts" fileName="Data/t.h5"/>
    """
    files = {"a.nrrd": encode_nrrd(tmp_path, values), "t.h5": (tmp_path / "t.h5").read_bytes()}
    image = ms.read(write_slicer_bundle(tmp_path / "a.mrb", elements, files))
    peak = np.unravel_index(np.argmax(image.data), image.shape)
    np.testing.assert_allclose(image.affine @ [*peak, 1], [4, 4, 2, 1])


def test_edits_to_the_scene_win_over_the_manifest(tmp_path):
    round_trip(tmp_path / "a.mrb", io.ImageNode("before", IMAGES["sheared"], state={"gamma": 2}))
    shutil.unpack_archive(tmp_path / "a.mrb", tmp_path / "contents", "zip")
    (scene_path,) = tmp_path.glob("contents/*/*.mrml")
    scene_path.write_text(scene_path.read_text().replace('name="before"', 'name="after"'))
    (volume_path,) = tmp_path.glob("contents/*/Data/*.nrrd")
    edited = ms.Image(VOLUME[1:], OBLIQUE, unit="mm")
    ms.write(volume_path, edited, overwrite=True)
    (node,) = io.read_bundle(shutil.make_archive(tmp_path / "edited", "zip", tmp_path / "contents")).nodes
    assert (node.name, node.state) == ("after", {"gamma": 2})
    np.testing.assert_array_equal(node.image.data, edited.data)
    np.testing.assert_allclose(node.image.affine, OBLIQUE)


def test_reading_puts_no_copy_in_the_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    (node,) = round_trip(tmp_path / "a.mrb", io.ImageNode("a", IMAGES["oblique"]))
    assert_same_image(node.image, IMAGES["oblique"])


def test_truncated_bundle_is_refused(tmp_path):
    round_trip(tmp_path / "a.mrb", io.ImageNode("a", IMAGES["oblique"]))
    (tmp_path / "a.mrb").write_bytes((tmp_path / "a.mrb").read_bytes()[:-100])
    with pytest.raises(ms.InputError, match=r"a\.mrb"):
        io.read_bundle(tmp_path / "a.mrb")
