"""The half of check_bundles.py that runs with 3D Slicer's libraries, under Python 3.12.

It loads DIRECTORY/ours.mrb, records what Slicer sees in seen.pickle, saves the scene as resaved.mrb, and then builds a
scene of its own and saves it as native.mrb, recorded in native.pickle. World coordinates are recorded as LPS.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

RAS_TO_LPS = np.array([-1, -1, 1])
PROBE_POINTS = np.array([[3.0, 4, 5], [6, 2, 4]])


def create_scene():
    """Return a scene, and the objects that register its node classes."""
    scene = slicer.vtkMRMLScene()
    application = slicer.vtkSlicerApplicationLogic()
    application.SetMRMLScene(scene)
    logics = [slicer.vtkSlicerMarkupsLogic(), slicer.vtkSlicerSegmentationsModuleLogic(), slicer.vtkMRMLColorLogic()]
    for logic in logics:
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
    return scene, [application, *logics]


def transform_points(transform, points):
    return np.array([transform.TransformPoint(point) for point in np.asarray(points, float).tolist()])


def describe_voxels(node, image_data, index_to_ras):
    """Return the world position and the value of each voxel."""
    extent = np.reshape(image_data.GetExtent(), (3, 2))
    indices = np.indices((extent[:, 1] - extent[:, 0] + 1)[::-1]).reshape(3, -1)[::-1].T + extent[:, 0]
    to_world = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), None, to_world)
    points = [index_to_ras.MultiplyPoint([*index, 1])[:3] for index in indices.tolist()]
    values = numpy_support.vtk_to_numpy(image_data.GetPointData().GetScalars())
    return {"points": (transform_points(to_world, points) * RAS_TO_LPS).tolist(), "values": values.tolist()}


def describe_node(node):
    matrix = vtk.vtkMatrix4x4()
    if node.IsA("vtkMRMLVolumeNode"):
        node.GetIJKToRASMatrix(matrix)
        description = describe_voxels(node, node.GetImageData(), matrix)
        display = node.GetDisplayNode()
        if display.IsA("vtkMRMLScalarVolumeDisplayNode") and not display.GetAutoWindowLevel():
            description["window"] = (display.GetWindowLevelMin(), display.GetWindowLevelMax())
        return description
    if node.IsA("vtkMRMLSegmentationNode"):
        segmentation = node.GetSegmentation()
        segments = [segmentation.GetNthSegment(index) for index in range(segmentation.GetNumberOfSegments())]
        labelmap = segments[0].GetRepresentation("Binary labelmap")
        labelmap.GetImageToWorldMatrix(matrix)
        legend = {segment.GetLabelValue(): (segment.GetName(), segment.GetColor()) for segment in segments}
        return {"legend": legend, **describe_voxels(node, labelmap, matrix)}
    if node.IsA("vtkMRMLMarkupsNode"):
        indices = range(node.GetNumberOfControlPoints())
        points = np.array([node.GetNthControlPointPositionWorld(index) for index in indices]) * RAS_TO_LPS
        return {"points": points.tolist(), "labels": tuple(map(node.GetNthControlPointLabel, indices))}
    mapped = transform_points(node.GetTransformFromParent(), PROBE_POINTS * RAS_TO_LPS) * RAS_TO_LPS
    return {"points": PROBE_POINTS.tolist(), "mapped": mapped.tolist()}


def record_scene(scene, path):
    classes = ("vtkMRMLVolumeNode", "vtkMRMLSegmentationNode", "vtkMRMLMarkupsNode", "vtkMRMLTransformNode")
    nodes = [node for name in classes for node in scene.GetNodesByClass(name)]
    path.write_bytes(pickle.dumps({node.GetName(): describe_node(node) for node in nodes}))


def add_volume(scene, class_name, name, values):
    node = scene.AddNewNodeByClass(class_name, name)
    image_data = vtk.vtkImageData()
    image_data.SetDimensions(values.shape[::-1])
    image_data.GetPointData().SetScalars(numpy_support.numpy_to_vtk(values.ravel(), deep=True))
    node.SetAndObserveImageData(image_data)
    node.SetSpacing(1, 2, 3)
    node.SetOrigin(4, -5, 6)
    node.CreateDefaultDisplayNodes()
    return node


def add_native_nodes(scene):
    values = np.random.default_rng(0).integers(0, 3, (4, 5, 6)).astype(np.int16)
    volume = add_volume(scene, "vtkMRMLScalarVolumeNode", "CT: <é> 50%", values * 100)
    volume.GetDisplayNode().SetAutoWindowLevel(False)
    volume.GetDisplayNode().SetWindowLevel(80, 40)
    labelmap = add_volume(scene, "vtkMRMLLabelMapVolumeNode", "label map", values)
    segmentation = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "segmentation")
    segmentation.CreateDefaultDisplayNodes()
    slicer.vtkSlicerSegmentationsModuleLogic.ImportLabelmapToSegmentationNode(labelmap, segmentation)
    points = scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", "points")
    points.CreateDefaultDisplayNodes()
    points.AddControlPoint([1, 2, 3], "nasion, é")
    motion = vtk.vtkTransform()
    motion.RotateWXYZ(30, 1, 2, 3)
    motion.Translate(5, 6, 7)
    transform = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode", "motion")
    transform.SetMatrixTransformToParent(motion.GetMatrix())
    for node in (volume, segmentation, points):
        node.SetAndObserveTransformNodeID(transform.GetID())


def main(directory):
    scene, _logics = create_scene()
    cache = slicer.vtkCacheManager()  # where Slicer extracts a bundle
    cache.SetRemoteCacheDirectory(str(directory / "cache"))
    data_manager = slicer.vtkDataIOManager()
    data_manager.SetCacheManager(cache)
    scene.SetDataIOManager(data_manager)
    assert scene.ReadFromMRB(str(directory / "ours.mrb"))
    record_scene(scene, directory / "seen.pickle")
    assert scene.WriteToMRB(str(directory / "resaved.mrb"))
    scene, _native_logics = create_scene()
    add_native_nodes(scene)
    record_scene(scene, directory / "native.pickle")
    assert scene.WriteToMRB(str(directory / "native.mrb"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
