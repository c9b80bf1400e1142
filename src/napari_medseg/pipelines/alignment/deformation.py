"""The B-spline deformation of a head model, on top of its affine transform: T x = A x + u(x)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize

from ...core.affines import FloatArray, apply_affine, from_matvec
from ...core.image import Image
from ...core.jit import as_float32
from ...core.progress import report_progress
from ...core.splines import compute_basis_matrix, compute_gram_matrix, multiply_along_axes
from ...registration import BSpline
from ..atlas.head_model import HeadModel, PriorGrid
from ..parameters import DEFORMATION
from ..volumes import Volume
from .likelihood import Bins, compute_bins, estimate_histograms, evaluate_likelihood, look_up_likelihoods

_HISTOGRAM_UPDATES = 3
_FADE_LENGTH = 4
"""In control points."""


@dataclass(frozen=True, eq=False)
class DeformedModel:
    """A head model on the grid of an image."""

    deformation: BSpline
    """In the world of the image: T x = A deformation(x)."""
    priors: Volume
    """Those of the atlas's classes, shape (class, z, y, x), and 0 beyond the voxels that took part."""
    brain_posterior: Volume
    """The probability that a voxel belongs to one of them, shape (z, y, x)."""


@dataclass(frozen=True)
class SplineBasis:
    """Products of cubic splines that are orthonormal over a grid, and in which the penalty is diagonal."""

    coefficients: list[FloatArray]
    """For each axis, shape (control point, function)."""
    values: list[Volume]
    """For each axis, shape (voxel, function)."""
    penalty: Volume
    """The weight of each squared amplitude, for the bending and membrane energies."""
    control_to_world: FloatArray

    @classmethod
    def from_grid(cls, grid: Image) -> SplineBasis:
        shape = np.array(grid.spatial_shape)
        span_counts = np.ceil(shape * grid.spacing / DEFORMATION.control_point_spacing).astype(int)
        steps = shape / span_counts
        coefficients = []
        values = []
        squared_frequencies = np.zeros(())
        for length, count, step, spacing in zip(shape, span_counts.tolist(), steps, grid.spacing, strict=True):
            eigenvalues, eigenvectors = linalg.eigh(compute_gram_matrix(count, 1), compute_gram_matrix(count))
            coefficients.append(eigenvectors * np.sqrt(count))
            values.append(as_float32(compute_basis_matrix((np.arange(length) + 0.5) / step, count) @ coefficients[-1]))
            squared_frequencies = np.add.outer(squared_frequencies, eigenvalues.clip(0) / (step * spacing) ** 2)
        penalty = squared_frequencies * (squared_frequencies + DEFORMATION.membrane_length**-2)
        control_to_world = grid.affine @ from_matvec(np.diag(steps), -0.5 - steps)
        return cls(coefficients, values, as_float32(DEFORMATION.bending_weight * penalty), control_to_world)


@dataclass(frozen=True)
class PointSet:
    """The voxels of a mask on a regular sub-grid."""

    mask: NDArray[np.bool_]
    flat_indices: NDArray[np.intp]
    basis_values: list[Volume]
    positions: Volume
    """A x, shape (3, point)."""
    bins: Bins

    @classmethod
    def from_mask(
        cls, image: Image, mask: NDArray[np.bool_], matrix: FloatArray, basis: SplineBasis, spacing: float
    ) -> PointSet:
        strides = np.maximum(np.floor(spacing / image.spacing + 0.4), 1).astype(int)
        key = tuple(slice(None, None, stride) for stride in strides)
        return cls(
            mask=mask[key],
            flat_indices=np.flatnonzero(mask[key]),
            basis_values=[values[::stride] for values, stride in zip(basis.values, strides, strict=True)],
            positions=as_float32(apply_affine(matrix @ image.affine, np.argwhere(mask[key]) * strides).T),
            bins=compute_bins(np.array([channel[key][mask[key]] for channel in image.data])),
        )

    def compute_indices(self, amplitudes: Volume, priors: PriorGrid) -> Volume:
        """Return T x as continuous indices of `priors`, whose grid is isotropic and axis-aligned."""
        displacements = multiply_along_axes(self.basis_values, amplitudes).reshape(3, -1).take(self.flat_indices, 1)
        origin = priors.affine[:3, 3:].astype(np.float32)
        return np.asarray((self.positions + displacements - origin) / np.float32(priors.affine[0, 0]))

    def project(self, vectors: Volume) -> Volume:
        """Return the sum over the points of `vectors`, (3, point), times each basis function."""
        grid = np.zeros((3, self.mask.size), np.float32)
        grid[:, self.flat_indices] = vectors
        return multiply_along_axes([values.T for values in self.basis_values], grid.reshape(3, *self.mask.shape))


def deform_model(image: Image, mask: NDArray[np.bool_], model: HeadModel, matrix: FloatArray) -> DeformedModel:
    """Maximize the likelihood of the voxels of `mask`, less a smoothness penalty, over the deformation u.

    Parameters
    ----------
    image
        Shape (channel, z, y, x), in standard space: free of bias, and relative to the brain's typical intensity.
    mask
        Shape (z, y, x): the finite voxels in and around the brain.
    model
        The priors.
    matrix
        A, from the world of `image` to that of `model`.
    """
    basis = SplineBasis.from_grid(image)
    points = PointSet.from_mask(image, mask, matrix, basis, DEFORMATION.point_spacing)
    amplitudes = np.zeros((3, *basis.penalty.shape), np.float32)
    likelihoods = None
    priors = model.fine
    for _ in range(DEFORMATION.round_count):
        _, likelihoods = _update_histograms(points, amplitudes, priors, likelihoods)
        amplitudes = _maximize_likelihood(points, amplitudes, priors, likelihoods, basis.penalty)
    histograms, _ = _update_histograms(points, amplitudes, priors, likelihoods)

    voxels = PointSet.from_mask(image, mask, matrix, basis, 0)
    indices = voxels.compute_indices(amplitudes, priors)
    posteriors = evaluate_likelihood(priors, indices, look_up_likelihoods(histograms, voxels.bins)).posteriors
    brain_posterior = np.zeros(mask.shape, np.float32)
    brain_posterior[mask] = sum(posteriors.T[: model.brain_class_count])
    class_priors = np.zeros((model.brain_class_count, *mask.shape), np.float32)
    for target, values in zip(
        class_priors, evaluate_likelihood(model.anatomy, indices, None).posteriors.T, strict=True
    ):
        target[mask] = values

    vectors = np.tensordot(np.linalg.inv(matrix[:3, :3]), multiply_along_axes(basis.coefficients, amplitudes), 1)
    return DeformedModel(_create_spline(vectors, basis.control_to_world), class_priors, brain_posterior)


def _create_spline(vectors: FloatArray, control_to_world: FloatArray) -> BSpline:
    """Fade the displacement out past the fitted grid, where it would otherwise end in a tear."""
    for width, mode in ((_FADE_LENGTH, "linear_ramp"), (2, "constant")):
        vectors = np.pad(vectors, [(0, 0), *[(width, width)] * 3], mode)  # type: ignore[call-overload]
        control_to_world = control_to_world @ from_matvec(np.eye(3), np.full(3, -width))
    return BSpline(vectors, control_to_world)


def _update_histograms(
    points: PointSet, amplitudes: Volume, priors: PriorGrid, likelihoods: Volume | None
) -> tuple[Volume, Volume]:
    """Take steps of expectation maximization. Return the histograms, and their values at the points."""
    indices = points.compute_indices(amplitudes, priors)
    for _ in range(_HISTOGRAM_UPDATES):
        histograms = estimate_histograms(points.bins, evaluate_likelihood(priors, indices, likelihoods).posteriors)
        likelihoods = look_up_likelihoods(histograms, points.bins)
    return histograms, np.asarray(likelihoods)


def _maximize_likelihood(
    points: PointSet, initial: Volume, priors: PriorGrid, likelihoods: Volume, penalty: Volume
) -> Volume:
    """Run L-BFGS on amplitudes that are scaled to have unit curvature."""
    spacing = np.float32(priors.affine[0, 0])
    grid_size = points.mask.size
    gradients = evaluate_likelihood(priors, points.compute_indices(initial, priors), likelihoods).gradients
    scales = 1 / np.sqrt(penalty + np.square(gradients / spacing).sum() / (3 * grid_size) + np.float32(1e-9))

    def compute_cost(variables: FloatArray) -> tuple[float, FloatArray]:
        report_progress("Deforming the atlas")
        amplitudes = variables.reshape(initial.shape).astype(np.float32) * scales
        evaluation = evaluate_likelihood(priors, points.compute_indices(amplitudes, priors), likelihoods)
        cost = np.sum(penalty * amplitudes**2, dtype=np.float64) / 2 - evaluation.log_likelihood / grid_size
        gradient = penalty * amplitudes - points.project(evaluation.gradients) / (spacing * grid_size)
        return float(cost), (gradient * scales).astype(np.float64).ravel()

    options = {"maxiter": DEFORMATION.iteration_count, "maxcor": 5}
    result = optimize.minimize(compute_cost, (initial / scales).ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(result.x.reshape(initial.shape) * scales, np.float32)
