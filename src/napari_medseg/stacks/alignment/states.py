"""Finding two discrete states, such as conformations, among the particles of a common view.

Views vary continuously and by more than states do, so a variance criterion never separates the states. A state shows
instead as a direction along which the aligned images are bimodal, which projection pursuit finds (Hyvarinen 1999).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..clustering.eigenimages import compute_principal_components
from ..parameters import STATES
from .fourier_bessel import Coefficients


@dataclass(frozen=True, eq=False)
class StateAxis:
    """A direction that separates two states among the images of some templates."""

    template_mask: NDArray[np.bool_]
    mean: Coefficients
    """The average of those images, before the CTF."""
    direction: NDArray[np.float32]
    """A unit vector, over the real and imaginary parts of the coefficients."""
    weights: NDArray[np.float32]
    """With `offset`, the linear form of a residual that is about -1 in one state and 1 in the other."""
    offset: float

    def compute_states(self, images: Coefficients, ctf: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the expected state of each whitened image, from -1 to 1, given its CTF over the typical one."""
        positions = _compute_residuals(images, ctf, self.mean) @ self.weights - self.offset
        return np.asarray(np.tanh(STATES.sharpness * positions), np.float32)


def find_state_axis(
    images: Coefficients,
    ctf: NDArray[np.float32],
    templates: NDArray[np.intp],
    template_mask: NDArray[np.bool_],
    rng: np.random.Generator,
) -> StateAxis | None:
    """Return the most bimodal direction of some aligned images, or None if noise could be as bimodal.

    Parameters
    ----------
    images : (image_count, order_count, zero_count)
        Aligned and whitened.
    ctf : (image_count, order_count, zero_count)
        The CTF amplitudes of each image, over the typical ones.
    templates : (image_count,)
        The template that each image matched.
    template_mask : (template_count,)
        The templates that the direction is to apply to.
    rng
        The source of the initial directions.
    """
    mean = (images * ctf).sum(axis=0) / (np.square(ctf).sum(axis=0) + np.float32(1e-6))
    residuals = _compute_residuals(images, ctf, mean)
    center = residuals.mean(axis=0)
    residuals -= center
    variances, components = compute_principal_components(residuals, STATES.component_count)
    whitening = components.T / np.sqrt(variances + 1e-12)
    coordinates = residuals @ whitening

    # At a variance of 1, the mean absolute value is 0.8 for a Gaussian and 1 for two points.
    directions = rng.standard_normal((len(components), STATES.start_count))
    for _ in range(STATES.iteration_count):
        directions = coordinates.T @ np.tanh(STATES.sharpness * coordinates @ directions)
        directions /= np.linalg.norm(directions, axis=0) + 1e-12
    positions = coordinates @ directions
    bimodalities = np.abs(positions).mean(axis=0)
    # A curved manifold of views is bimodal too, but its directions are those that the templates already resolve.
    memberships = np.unique(templates)[:, None] == templates
    resolved_fractions = (1 / memberships.sum(axis=1)) @ np.square(memberships @ positions) / len(images)
    best = np.argmax(bimodalities - STATES.resolved_penalty * resolved_fractions)
    if bimodalities[best] < STATES.min_bimodality + STATES.chance_bimodality / np.sqrt(len(images)):
        return None
    weights = (whitening @ directions[:, best]).astype(np.float32)
    direction = (residuals @ weights) @ residuals
    direction /= np.linalg.norm(direction)
    return StateAxis(template_mask, mean, direction, weights, float(center @ weights))


def _compute_residuals(images: Coefficients, ctf: NDArray[np.float32], mean: Coefficients) -> NDArray[np.float32]:
    """Return unit vectors of what `mean`, at each image's CTF and best scale, leaves unexplained."""
    expected = (mean * ctf).astype(np.complex64).reshape(len(images), -1).view(np.float32)
    observed = images.astype(np.complex64).reshape(len(images), -1).view(np.float32)
    scales = np.vecdot(observed, expected) / (np.vecdot(expected, expected) + np.float32(1e-20))
    residuals = (observed - scales[:, None] * expected) * ctf.reshape(len(images), -1).repeat(2, axis=1)
    return np.asarray(residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + np.float32(1e-20)))
