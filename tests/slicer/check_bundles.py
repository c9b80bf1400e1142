"""Check bundles against 3D Slicer's own libraries, in both directions.

python3.12 -m venv slicer-env && slicer-env/bin/pip install slicer-core numpy
python tests/slicer/check_bundles.py slicer-env/bin/python
"""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
from scipy.spatial.transform import Rotation

import napari_medseg as ms
from napari_medseg import io
from napari_medseg.core.affines import apply_affine, embed_in_3d, from_matvec

TOLERANCE_MM = 1e-3


def create_bundle(directory):
    rng = np.random.default_rng(0)
    oblique = from_matvec(Rotation.from_rotvec([0.3, 0.2, 0.1]).as_matrix() * [3, -1, 0.7], [10, -20, 30])
    sheared = from_matvec([[2, 0.5, 0], [0, 1, 0], [0, 0, 1]], [1, 2, 3])
    volume = ms.Image(rng.random((4, 5, 6), np.float32), oblique, unit="mm", window=(0.25, 0.75))
    legend = {1: ms.Label("gray matter é", (0.25, 0.5, 1.0)), 7: ms.Label("CSF", (1.0, 0.0, 0.0))}
    deformation = ms.BSpline(rng.normal(0, 0.3, (3, 8, 8, 8)), from_matvec(2 * np.eye(3), [-3] * 3), "mm")
    ms.write(directory / "large 1%.nii", volume)
    nodes = [
        io.ImageNode("T1 <é>", volume, state={"gamma": 2}),
        io.ImageNode("tilted", ms.Image(volume.data, sheared, unit="mm")),
        io.ImageNode("2d", ms.Image(volume.data[0], np.diag([500, 250, 1]), unit="um")),
        io.ImageNode("labels", volume.with_data(np.uint8([0, 1, 7])[rng.integers(0, 3, (4, 5, 6))], legend=legend)),
        io.ImageNode("memberships", volume.with_data(rng.random((2, 4, 5, 6), np.float32), axes=["class"])),
        io.ImageNode("large", volume.replace(data=da.from_array(volume.data)), source=directory / "large 1%.nii"),
        io.PointsNode("landmarks", rng.normal(0, 10, (2, 3)), ("nasion", "é, 2")),
        io.TransformNode("affine", ms.Linear(oblique, "mm")),
        io.TransformNode("deformable", deformation.then(ms.Linear(sheared, "mm"))),
    ]
    return io.Bundle(nodes, {"options": {"classes": 3}})


def check_image(image, seen):
    """Compare in world coordinates, since Slicer may reverse an axis or crop a segmentation."""
    world_to_index = np.linalg.inv(embed_in_3d(image.in_unit("mm").affine))
    indices = apply_affine(world_to_index, np.flip(seen["points"], axis=1))
    np.testing.assert_allclose(indices, indices.round(), atol=TOLERANCE_MM)
    assert indices.round().min() >= 0
    values = np.asarray(image).reshape(-1, *image.shape[-2:])
    np.testing.assert_array_equal(values[*indices.round().astype(int).T], seen["values"])
    assert np.count_nonzero(seen["values"]) == np.count_nonzero(values)
    assert seen.get("window") == image.window
    for value, (name, color) in seen.get("legend", {}).items():
        assert image.legend[value].name == name
        np.testing.assert_allclose(image.legend[value].color, color, atol=1e-5)


def check_node(node, seen):
    if isinstance(node, io.PointsNode):
        np.testing.assert_allclose(node.points[:, ::-1], seen[node.name]["points"], atol=TOLERANCE_MM)
        assert tuple(node.labels) == seen[node.name]["labels"]
    elif isinstance(node, io.TransformNode):
        mapped = node.transform(np.flip(seen[node.name]["points"], axis=1))
        np.testing.assert_allclose(mapped[:, ::-1], seen[node.name]["mapped"], atol=TOLERANCE_MM)
    elif node.image.axes:
        for index in range(node.image.shape[0]):
            check_image(node.image.frame(index), seen[f"{node.name} [{node.image.axes[0]} {index + 1}]"])
    else:
        check_image(node.image, seen[node.name])


def check_bundle(title, bundle, record_path):
    seen = pickle.loads(record_path.read_bytes())
    assert {name.partition(" [")[0] for name in seen} == {node.name for node in bundle.nodes}
    for node in bundle.nodes:
        check_node(node, seen)
    print(f"{title}: {len(bundle.nodes)} nodes agree")


def main(slicer_python, directory):
    bundle = create_bundle(directory)
    io.write_bundle(directory / "ours.mrb", bundle)
    subprocess.run([slicer_python, "-E", Path(__file__).with_name("run_in_slicer.py"), directory], check=True)
    check_bundle("Written here, read by Slicer", bundle, directory / "seen.pickle")
    resaved = io.read_bundle(directory / "resaved.mrb")
    check_bundle("Saved again by Slicer, read here", resaved, directory / "seen.pickle")
    assert (resaved.state, resaved.nodes[0].state) == (bundle.state, bundle.nodes[0].state)
    check_bundle("Made by Slicer, read here", io.read_bundle(directory / "native.mrb"), directory / "native.pickle")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(sys.argv[1], Path(temporary_directory))
