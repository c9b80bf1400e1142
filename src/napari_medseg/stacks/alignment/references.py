"""The parameters of the mixture model, and the maximization step that estimates them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..parameters import LEARNING, MATCHING
from .fourier_bessel import Coefficients, FourierBesselBasis


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """Posterior-weighted sums over the aligned images x, with the CTFs c and the scales a."""

    ctf_weighted_sums: Coefficients
    """The sum of a c x for each reference."""
    ctf_squared_sums: NDArray[np.float32]
    """The sum of a^2 c^2 for each reference."""
    template_counts: NDArray[np.float32]
    power_sum: NDArray[np.float32]
    """The sum of |x|^2 over all images."""
    squared_scale_sums: NDArray[np.float32]
    """The sum of a^2 for each reference."""
    mode_counts: NDArray[np.float32]
    """The number of images whose most probable reference each one is; the shift sums are over these."""
    shift_sums: NDArray[np.complex64]
    """The sum of the shifts of each reference's images, in the frame of that reference."""
    squared_shift_sums: NDArray[np.float32]
    image_count: float

    def __add__(self, other: SufficientStatistics) -> SufficientStatistics:
        return SufficientStatistics(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def __mul__(self, factor: float) -> SufficientStatistics:
        return SufficientStatistics(**{name: value * factor for name, value in vars(self).items()})


@dataclass(frozen=True, eq=False)
class ReferenceSet:
    coefficients: Coefficients
    """The references, before the CTF."""
    priors: NDArray[np.float64]
    """The probability of each template."""
    precisions: NDArray[np.float64]
    """The inverse noise variance of each real number in a coefficient, times the squared band-pass filter."""
    signal_variances: NDArray[np.float64]
    """The prior variance of each real number in a reference's coefficient."""
    ctf_rms: NDArray[np.float32]
    """The root mean square of the CTF at each coefficient."""
    shift_std: float
    """Along each axis, in pixels."""

    def __len__(self) -> int:
        return len(self.coefficients)

    @property
    def templates(self) -> Coefficients:
        """The references, followed by their mirror images, which are the views from the opposite side."""
        return np.concatenate([self.coefficients, self.coefficients.conj()])

    @property
    def reference_priors(self) -> NDArray[np.float64]:
        return self.priors[: len(self)] + self.priors[len(self) :]

    def compute_energies(self, coefficients: Coefficients, axis: Any = (1, 2)) -> NDArray[np.float64]:
        """Return the squared norms, in units of the noise, that CTF-free `coefficients` have at the typical CTF."""
        return np.asarray((np.abs(coefficients * self.ctf_rms) ** 2 * self.precisions).sum(axis=axis))


def maximize_likelihood(
    basis: FourierBesselBasis, previous: ReferenceSet, statistics: SufficientStatistics, passband: NDArray[np.float32]
) -> ReferenceSet:
    """Run the maximization step.

    Each reference is the Wiener-filtered average (sum a c x) / (sum a^2 c^2 + v / s), where the noise variance v is
    constant within a frequency ring, and the signal variance s of each coefficient is shared by all references.

    Parameters
    ----------
    basis
        The basis of all coefficients.
    previous
        The parameters that `statistics` were computed with.
    statistics
        The sums from the expectation step.
    passband : (order_count, zero_count)
        The gain of the band-pass filter, which weights the coefficients in the next expectation step.
    """
    dimensions = basis.dimensions.clip(1)
    weights = statistics.ctf_squared_sums.astype(np.float64) + 1e-9
    explained_powers = np.abs(statistics.ctf_weighted_sums) ** 2 / weights
    noise = estimate_noise_variances(
        basis,
        statistics.power_sum,
        statistics.power_sum - explained_powers.sum(axis=0),
        statistics.image_count,
        len(weights),
    )
    reference_counts = np.add(*np.split(statistics.template_counts.astype(np.float64) + 1e-6, 2))
    signal_variances = previous.signal_variances
    for _ in range(LEARNING.prior_iterations):
        denominators = weights + noise / signal_variances
        coefficients = statistics.ctf_weighted_sums / denominators
        second_moments = np.abs(coefficients) ** 2 / dimensions + noise / denominators
        signal_variances = np.average(second_moments, axis=0, weights=reference_counts)
        # Without a floor, weak references would shrink their own prior, and with it themselves.
        signal_variances = np.maximum(signal_variances, LEARNING.min_signal_to_noise * noise / previous.ctf_rms**2)
    # Rescaling to a mean scale of 1 is a parameter-expanded step (Liu et al. 1998), which converges faster.
    squared_scales = (statistics.squared_scale_sums + 1) / (reference_counts * (1 + MATCHING.scale_std**2) + 1)
    coefficients *= np.sqrt(squared_scales)[:, None, None]
    counts = statistics.template_counts.astype(np.float64)
    counts += LEARNING.pseudocount_fraction * counts.mean() + 1e-6
    # The median ignores references of edges and blobs, which fit at any shift.
    shift_variances = statistics.squared_shift_sums / (2 * statistics.mode_counts + 1e-6)
    shift_variance = np.quantile(shift_variances, 0.5, weights=reference_counts, method="inverted_cdf")
    # Shifts beyond the searched radius are missing data. Without them the variance would shrink at every step.
    squared_radius = LEARNING.search_radius_stds**2
    tail_variance = (squared_radius / 2 + 1) * previous.shift_std**2
    shift_variance += np.exp(-squared_radius / 2) * (tail_variance - shift_variance)
    return ReferenceSet(
        coefficients=coefficients.astype(np.complex64),
        priors=counts / counts.sum(),
        precisions=(basis.dimensions > 0) * passband**2 / noise,
        signal_variances=signal_variances,
        ctf_rms=previous.ctf_rms,
        shift_std=max(float(np.sqrt(shift_variance)), LEARNING.min_shift_std_periods / basis.max_frequency),
    )


def estimate_noise_variances(
    basis: FourierBesselBasis,
    power_sum: NDArray[Any],
    residual_sum: NDArray[Any],
    image_count: float,
    reference_count: int = 0,
) -> NDArray[np.float64]:
    """Return the variance of each real number in a coefficient, from sums over images, smoothed across rings."""
    rings = np.rint(basis.frequencies * basis.diameter).astype(np.intp)
    residuals, dimensions = (
        ndimage.correlate1d(np.bincount(rings.ravel(), values.ravel()), [1.0, 2.0, 1.0])
        for values in (residual_sum, basis.dimensions)
    )
    variances = residuals / (dimensions.clip(1) * max(image_count - reference_count, image_count / 2))
    mean_power = power_sum.sum() / (basis.dimensions.sum() * image_count)
    return np.asarray(np.maximum(variances, LEARNING.min_noise_fraction * mean_power + 1e-20)[rings])
