"""Variants of an image with another memory layout, chunking or orientation."""

import numpy as np
from scipy.spatial.transform import Rotation

import napari_medseg as ms

LAYOUTS = {
    "float64": lambda values: values.astype(np.float64),
    "uint16": lambda values: values.astype(np.uint16),
    "int64": lambda values: values.astype(np.int64),
    "big-endian": lambda values: values.astype(">i2"),
    "Fortran": np.asfortranarray,
    "reversed": lambda values: values[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda values: np.broadcast_to(values, values.shape),
}
CHUNKINGS = {"ragged": (7, 19, 23), "planes": (1, -1, -1), "one": (-1, -1, -1), "thin": (-1, 2, -1)}


def reorient_image(image, order=(2, 0, 1), flips=(0,)):
    """Flip and permute the array axes without changing any world coordinate."""
    values, affine = np.asarray(image), np.array(image.affine)
    for axis in flips:
        values = np.flip(values, axis)
        affine[:, -1] += affine[:, axis] * (values.shape[axis] - 1)
        affine[:, axis] *= -1
    return image.replace(data=values.transpose(order), affine=affine[:, [*order, -1]])


def create_rigid_matrix(degrees=(0, 0, 0), shift=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix(), shift
    return matrix


def transform_geometry(image, matrix):
    return image.replace(affine=matrix @ image.affine)


def scale_geometry(image, factor):
    return transform_geometry(image, np.diag([factor] * image.ndim + [1]))


ORIENTATIONS = {
    "plain": lambda image: image,
    "flipped": lambda image: reorient_image(image, (0, 1, 2), (0, 2)),
    "sagittal": reorient_image,
    "oblique": lambda image: transform_geometry(image, create_rigid_matrix((12, -7, 9), (3, -20, 11))),
}


def assert_same_image(actual, expected, tolerance=1e-4):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected))
    np.testing.assert_allclose(actual.in_unit(expected.unit).affine, expected.affine, atol=tolerance)


def create_noise_image(shape, dtype=np.float32, affine=None, seed=0, **metadata):
    return ms.Image((np.random.default_rng(seed).random(shape) * 100).astype(dtype), affine, **metadata)
