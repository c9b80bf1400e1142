"""The initial matrices of the search. Each function returns a stack, (n, 4, 4), in normalized space."""

import itertools

import numpy as np
lazy from scipy.spatial.transform import Rotation

from ...core.affines import FloatArray, from_matvec
from ..parameters import SEARCH, Model
from ..preprocessing.image_pair import NormalizedImagePair


def create_local_candidates(pair: NormalizedImagePair, model: Model) -> FloatArray:
    """The identity in physical space, aligned centers, and, if `model` allows, equal sizes."""
    matrices = [pair.identity_matrix, np.eye(4)]
    if model not in ("translation", "rigid"):
        matrices.append(from_matvec(_equalize_size(pair, np.eye(3)), np.zeros(3)))
    return np.stack(matrices)


def create_axis_translations(pair: NormalizedImagePair, distance: float) -> FloatArray:
    """Translations by `distance` in both directions along each axis."""
    return from_matvec(np.eye(3), np.kron(np.eye(3)[int(pair.is_planar) :], [[distance], [-distance]]))


def create_symmetry_candidates(pair: NormalizedImagePair, model: Model, matrix: FloatArray) -> FloatArray:
    """Where other optima usually lie: `matrix` translated, or with the principal axes permuted or reflected."""
    translated = matrix @ create_axis_translations(pair, SEARCH.symmetry_shift)
    if model == "translation":
        return translated
    first = int(pair.is_planar)
    axes = np.eye(3)
    axes[first:, first:] = np.linalg.eigh(pair.sampled_image.foreground.covariance[first:, first:])[1]
    signs = np.array([(1,) * first + rest for rest in itertools.product((1, -1), repeat=3 - first)])
    orders = [[*range(first), *rest] for rest in itertools.permutations(range(first, 3))]
    symmetries = [axes[:, order] * sign @ axes.T for order in orders for sign in signs]
    flips = from_matvec([np.diag(sign) for sign in signs[1:]], np.zeros(3))
    return np.concatenate([translated, matrix @ from_matvec(symmetries[1:], np.zeros(3)), matrix @ flips, flips])


def create_global_candidates(pair: NormalizedImagePair, model: Model, count: int, spread: float) -> FloatArray:
    """Evenly distributed rotations, each at a position where the smaller foreground still fits in the larger.

    Every third rotation is small, since most displaced scans are still upright. `spread` is the least standard
    deviation of the translations.
    """
    # A low-discrepancy sequence in the unit cube, from the square roots of primes.
    draws = (0.5 + np.arange(count)[:, None] * np.sqrt([2, 3, 5, 7, 11, 13])) % 1
    angles = 2 * np.pi * draws[:, :2]
    if model == "translation":
        vectors = np.zeros((count, 3))
        spread *= 3
    elif pair.is_planar:
        vectors = (angles[:, :1] - np.pi) * [1, 0, 0]
        spread *= 2
    else:  # Shoemake's map from the unit cube to uniform rotations
        radii = np.sqrt([1 - draws[:, 2], draws[:, 2]]).T
        vectors = Rotation.from_quat(np.hstack([radii * np.sin(angles), radii * np.cos(angles)])).as_rotvec()
    vectors[::3] *= SEARCH.small_rotation_scale
    linear = Rotation.from_rotvec(vectors).as_matrix()
    if model not in ("translation", "rigid"):
        linear[::2] = _equalize_size(pair, linear[::2])  # the other half rely on the spacing
    sampled_covariance = linear @ pair.sampled_image.foreground.covariance @ linear.mT
    slack, axes = np.linalg.eigh(pair.interpolated_image.foreground.covariance - sampled_covariance)
    offsets = (2 * draws[:, 3:] - 1) * np.sqrt(2 * slack.clip(0) + 3 * spread**2)
    return from_matvec(linear, (axes @ offsets[..., None])[..., 0] * [not pair.is_planar, 1, 1])


def _equalize_size(pair: NormalizedImagePair, rotations: FloatArray) -> FloatArray:
    ratio = pair.interpolated_image.foreground.radius / pair.sampled_image.foreground.radius
    return np.asarray(rotations * [1 if pair.is_planar else ratio, ratio, ratio])
