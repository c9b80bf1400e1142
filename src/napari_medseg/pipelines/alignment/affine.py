"""The affine transform from an image to a head model, both in standard space."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
lazy from scipy.spatial.transform import Rotation

from ...core.affines import FloatArray, apply_affine, from_matvec
from ...core.image import Image
from ...core.progress import report_progress
from ...registration import Linear, Transform, register
from ..atlas.head_model import HeadModel
from ..parameters import AFFINE, AffineLevel
from ..volumes import compute_local_mean, resample_volume
from .coarse_scan import CoarseScan
from .likelihood import Bins, compute_bins, estimate_histograms, evaluate_likelihood, look_up_likelihoods

_MIN_MATCH_VOXELS = 500


@dataclass(frozen=True)
class Pose:
    image_to_model: FloatArray
    match: float
    """See `compute_match`."""


def find_pose(coarse_scan: CoarseScan, model: HeadModel, has_known_scale: bool, is_exhaustive: bool) -> Pose:
    """Refine initial poses, the likeliest first, until one matches conclusively, and return the best.

    Parameters
    ----------
    coarse_scan
        The image.
    model
        The priors.
    has_known_scale
        Whether the size of the head is trusted, or estimated with the pose.
    is_exhaustive
        Whether to fall back on a global search, which takes longer than all else.
    """
    search = _PoseSearch(coarse_scan, model, has_known_scale)
    poses = []
    for initial in search.generate_initial_poses(is_exhaustive):
        matrix, _ = search.refine(initial, AFFINE.levels)
        poses.append(Pose(matrix, compute_match(coarse_scan.image, model, Linear(matrix))))
        if poses[-1].match >= AFFINE.conclusive_match:
            break
    return max(poses, key=lambda pose: pose.match)


def compute_match(image: Image, model: HeadModel, image_to_model: Transform) -> float:
    """Return the multiple correlation of the brain's fine detail with that of the priors, from 0 to 1.

    Only the interior of the brain counts, so an object that merely has the outline of a head scores about 0.
    """
    interior = resample_volume(model.distance, image, image_to_model) < -AFFINE.match_depth
    interior &= np.isfinite(image.data)
    if np.count_nonzero(interior) < _MIN_MATCH_VOXELS:
        return 0.0
    points = image_to_model(apply_affine(image.affine, np.argwhere(interior)))
    indices = apply_affine(np.linalg.inv(model.fine.affine), points).T
    priors = evaluate_likelihood(model.fine, indices, None).posteriors
    volume = np.zeros(image.shape, np.float32)
    details = []
    for values in (image.data[interior], *priors.T[1 : model.brain_class_count]):  # the priors sum to 1
        volume[interior] = values
        details.append(values - compute_local_mean(volume, interior, AFFINE.match_std / image.spacing)[interior])
    covariance = np.cov(details)
    explained = covariance[0, 1:] @ np.linalg.lstsq(covariance[1:, 1:], covariance[0, 1:])[0]
    return float(np.sqrt(explained / (covariance[0, 0] + 1e-12)))


class _PoseSearch:
    def __init__(self, coarse_scan: CoarseScan, model: HeadModel, has_known_scale: bool) -> None:
        self._image = coarse_scan.image
        self._model = model
        self._has_known_scale = has_known_scale
        indices = np.random.default_rng(0).permutation(
            np.argwhere(coarse_scan.foreground & np.isfinite(coarse_scan.image.data))
        )
        intensities = coarse_scan.image.data[*indices.T]
        self._points = apply_affine(coarse_scan.image.affine, indices)
        self._bins = compute_bins(intensities)[None]
        self._bright_points = self._points[intensities > AFFINE.foreground_threshold][: AFFINE.levels[0].point_count]
        self._vertex = _locate_vertex(model.list_brain_points())

    def generate_initial_poses(self, is_exhaustive: bool) -> Iterator[FloatArray]:
        """Trust the image's orientation at first, then try tilted heads and exchanged axes, and then any rotation."""
        yield self._align_vertices(np.eye(3))
        tilts = Rotation.from_rotvec(np.kron(np.eye(3), [[1], [-1]]) * AFFINE.tilt_degrees, degrees=True)
        rotations = np.concatenate([tilts.as_matrix(), Rotation.create_group("O").as_matrix()])
        screened = [self.refine(self._align_vertices(rotation), [AFFINE.screening_level]) for rotation in rotations]
        _, upright_score = self.refine(self._align_vertices(np.eye(3)), [AFFINE.screening_level])
        screened.sort(key=lambda entry: -entry[1])
        yield from (matrix for matrix, score in screened[: AFFINE.candidate_count] if score > upright_score)
        if is_exhaustive:
            distance = self._model.distance
            mask = distance.with_data(distance.data < AFFINE.vertex_distance)
            transform = register(self._model.template, self._image, model="affine", fixed_mask=mask).transform
            image_to_model = cast(Linear, transform).inverse().matrix
            yield image_to_model
            # A template with no scalp often lands on the outline of the head, and then only its rotation is right.
            yield self._align_vertices(_decompose_polar(image_to_model[:3, :3])[0])

    def refine(self, matrix: FloatArray, levels: Sequence[AffineLevel]) -> tuple[FloatArray, float]:
        """Return the optimized matrix, and its log-likelihood per point."""
        heights = self._points @ matrix[0, :3] + matrix[0, 3]
        selected = np.flatnonzero(heights > self._vertex[0] - AFFINE.head_height)
        score = 0.0
        for level in levels if len(selected) >= _MIN_MATCH_VOXELS else ():
            sample = selected[: level.point_count]
            matrix, score = _maximize_likelihood(
                self._points[sample], self._bins[:, sample], self._model, matrix, level, self._has_known_scale
            )
        return matrix, score

    def _align_vertices(self, rotation: FloatArray) -> FloatArray:
        linear = self._model.size_ratio * rotation
        target = self._vertex + np.array([AFFINE.vertex_distance, 0, 0])
        return from_matvec(linear, target - _locate_vertex(self._bright_points @ linear.T))


def _locate_vertex(points: FloatArray) -> FloatArray:
    """Return the highest level of `points`, (point, 3), above the centroid of their upper part."""
    top = np.quantile(points[:, 0], 0.998)
    return np.array([top, *points[points[:, 0] > top - AFFINE.cranium_height, 1:].mean(axis=0)])


def _decompose_polar(linear: FloatArray) -> tuple[FloatArray, float]:
    """Return the nearest orthogonal matrix, and the mean scale."""
    left, scales, right = np.linalg.svd(linear)
    return left @ right, float(scales.mean())


def _maximize_likelihood(
    points: FloatArray, bins: Bins, model: HeadModel, matrix: FloatArray, level: AffineLevel, has_known_scale: bool
) -> tuple[FloatArray, float]:
    """Alternate updates of the histograms with Gauss-Newton steps, penalizing all but a similarity transform.

    The Hessian is the outer product of the points' scores (Berndt et al. 1974).
    """
    priors = model.get_priors(level.is_coarse)
    spacing = priors.affine[0, 0]
    centered_to_image = from_matvec(np.eye(3), points.mean(axis=0))
    centered = np.vstack([(points - points.mean(axis=0)).T, np.ones(len(points))]).astype(np.float32)
    to_index = (np.linalg.inv(priors.affine) @ matrix @ centered_to_image)[:3]
    weights = np.tile([1.0, 1.0, 1.0, 1e-9], 3) * level.shape_weight * len(points) * spacing**2

    evaluation = evaluate_likelihood(priors, to_index @ centered, None)
    for iteration in range(level.iteration_count + 1):
        report_progress("Aligning the atlas")
        likelihoods = look_up_likelihoods(estimate_histograms(bins, evaluation.posteriors), bins)
        evaluation = evaluate_likelihood(priors, to_index @ centered, likelihoods)
        if iteration == 0:  # the first histograms come from the priors alone
            continue
        scores = (evaluation.gradients[:, None] * centered).reshape(12, -1)
        rotation, scale = _decompose_polar(to_index[:, :3])
        deviation = np.zeros((3, 4))
        deviation[:, :3] = to_index[:, :3] - rotation * (model.size_ratio / spacing if has_known_scale else scale)
        gradient = scores.sum(axis=1, dtype=np.float64) - weights * deviation.ravel()
        step = np.linalg.solve(scores @ scores.T + np.diag(weights), gradient)
        to_index = to_index + AFFINE.step_factor * step.reshape(3, 4)
    matrix = priors.affine @ np.vstack([to_index, [0, 0, 0, 1]]) @ np.linalg.inv(centered_to_image)
    return matrix, evaluation.log_likelihood / len(points)
