"""From aligned images to the vectors that the eigenimages and the tree are computed from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..parameters import FEATURES, STATES
from ..poses import ImageType
from .expectation import PoseEstimates
from .fourier_bessel import Coefficients, rotate_coefficients
from .references import ReferenceSet
from .registration import find_best_rotation
from .states import StateAxis


@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    references: ReferenceSet
    templates: Coefficients
    """In the common frame."""
    is_contaminant: NDArray[np.bool_]
    denoise: bool
    """Whether an image is mostly replaced by its expected template."""
    state_axes: tuple[StateAxis, ...] = ()

    @cached_property
    def weights(self) -> NDArray[np.float32]:
        """The factor on each coefficient: it whitens the noise, and drops what holds no signal."""
        references = self.references
        energies = references.compute_energies(references.coefficients, axis=())
        signal_to_noise = np.tensordot(references.reference_priors, energies, 1)
        wiener_gains = signal_to_noise / (signal_to_noise + FEATURES.half_weight_signal_to_noise)
        relative_precisions = references.precisions / np.median(references.precisions[references.precisions > 0])
        return np.asarray(np.sqrt(relative_precisions * wiener_gains), np.float32)

    def compute_similarities(self) -> NDArray[np.float32]:
        """Return the correlation of each pair of templates, as they lie in the common frame."""
        prototypes = self._prototypes[0].view(np.float32)
        return prototypes @ prototypes.T

    def encode_images(
        self,
        images: Coefficients,
        ctf_amplitudes: NDArray[np.float32],
        estimates: PoseEstimates,
        image_types: NDArray[np.int8],
    ) -> Coefficients:
        """Return the features of `images`, which are in the common frame."""
        ctf = ctf_amplitudes / self.references.ctf_rms
        images = images * self.weights
        templates = self._weighted_templates[estimates.templates]
        # Only the residual keeps the image's own CTF, so that defocus does not pass for a class.
        residuals = (images - ctf * templates) * ctf
        if not self.denoise:
            return np.asarray(templates + residuals, np.complex64)

        # The posterior mean of the template, at a common norm, so that only the view counts.
        prototypes, outlier_prototypes = self._prototypes
        expected = _normalize_rows((estimates.responsibilities @ prototypes.view(np.float32)).view(np.complex64))
        for axis in self.state_axes:
            if (indices := np.flatnonzero(axis.template_mask[estimates.templates])).size:
                states = axis.compute_states(images[indices], ctf[indices])
                expected[indices] += STATES.contrast * states[:, None] * axis.direction.view(np.complex64)
        is_rejected = image_types >= ImageType.EMPTY
        expected[is_rejected] *= FEATURES.outlier_trace
        expected[is_rejected] += outlier_prototypes[image_types[is_rejected] - ImageType.EMPTY]
        norm = np.median(np.linalg.norm(self._weighted_templates, axis=(1, 2)))
        return np.asarray(norm * expected.reshape(images.shape) + FEATURES.residual_weight * residuals, np.complex64)

    @cached_property
    def _weighted_templates(self) -> Coefficients:
        return np.asarray(self.templates * self.references.ctf_rms * self.weights, np.complex64)

    @cached_property
    def _prototypes(self) -> tuple[NDArray[np.complex64], NDArray[np.complex64]]:
        """Unit vectors for the templates, and vectors for empty picks and for aggregates.

        All junk lies near one point, so that it takes few classes.
        """
        prototypes = _normalize_rows(
            np.array([_emphasize_handedness(image).ravel() for image in self._weighted_templates])
        )
        # The first function of order 0 is a disk, and the last two are fine rings, which no template resembles.
        disk, *rings = np.eye(self.templates.shape[2], prototypes.shape[1], dtype=np.complex64)[[0, -2, -1]]
        contaminants = FEATURES.outlier_contrast * prototypes[self.is_contaminant] - disk
        prototypes[self.is_contaminant] = _normalize_rows(contaminants)
        return prototypes, FEATURES.outlier_contrast * np.array(rings) - disk


def _emphasize_handedness(template: Coefficients) -> Coefficients:
    """Amplify what sets a nearly symmetric template apart from its mirror image, which is the opposite view."""
    mirrored = template.conj()[None]
    asymmetry = (template - rotate_coefficients(mirrored, np.array([find_best_rotation(mirrored, template)[1]]))[0]) / 2
    gain = FEATURES.min_asymmetry * np.linalg.norm(template) / (np.linalg.norm(asymmetry) + 1e-20)
    return np.asarray(template + (np.clip(gain, 1, FEATURES.max_asymmetry_gain) - 1) * asymmetry, np.complex64)


def _normalize_rows(vectors: NDArray[np.complex64]) -> NDArray[np.complex64]:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-20), np.complex64)
