"""Telling particles from contaminants, empty picks and aggregates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ..parameters import OUTLIERS
from ..poses import ImageType
from .expectation import PoseEstimates
from .fourier_bessel import FourierBesselBasis
from .references import ReferenceSet

_MAD_TO_STD = 1.4826


def find_contaminant_references(basis: FourierBesselBasis, references: ReferenceSet) -> NDArray[np.bool_]:
    """Return which references are far smoother than the typical one, as ice crystals and carbon edges are."""
    is_smooth = basis.frequencies * basis.diameter < OUTLIERS.smooth_cycles
    smooth_energies = references.compute_energies(references.coefficients * is_smooth) + 1e-6
    detail_energies = references.compute_energies(references.coefficients * ~is_smooth) + 1e-6
    ratios = smooth_energies / detail_energies
    typical_ratio = np.quantile(
        ratios, OUTLIERS.typical_quantile, weights=references.reference_priors, method="inverted_cdf"
    )
    return np.asarray(ratios > max(OUTLIERS.contaminant_ratio * typical_ratio, OUTLIERS.min_contaminant_ratio))


@dataclass(frozen=True, eq=False)
class OutlierDetector:
    """Thresholds on how well an image fits its template."""

    is_contaminant: NDArray[np.bool_]
    """For each template."""
    min_log_evidence: float
    """Below this, an image is more probably empty than not."""
    min_energy: float
    """An image whose template is weaker than this matched a reference of noise, and is empty too."""
    residual_polynomial: NDArray[np.float64]
    """The slope and intercept of the unexplained power of a particle against its explained power."""
    max_residual_ratio: float
    """An image whose unexplained power exceeds that line by this factor holds more than one particle."""

    @classmethod
    def from_estimates(
        cls, is_contaminant: NDArray[np.bool_], estimates: PoseEstimates, gains: NDArray[np.float32]
    ) -> OutlierDetector:
        """Fit the thresholds to a sample of images, which were multiplied by `gains` before the alignment."""
        is_particle = ~is_contaminant[estimates.templates]
        if np.count_nonzero(is_particle) < OUTLIERS.min_sample_count:
            return cls(np.zeros_like(is_contaminant), -np.inf, 0.0, np.array([0.0, 1.0]), np.inf)

        log_evidence = estimates.log_evidence[is_particle].astype(np.float64)
        empty_log_odds = 0.0
        for _ in range(OUTLIERS.mixture_iterations):
            empty_fraction = special.expit(empty_log_odds - log_evidence).mean()
            empty_log_odds = float(special.logit(np.clip(empty_fraction, 1e-9, OUTLIERS.max_empty_fraction)))

        explained, residuals = (powers[is_particle] for powers in _split_powers(estimates, gains))
        lower, upper = np.array_split(np.argsort(explained, kind="stable"), 2)
        run = np.median(explained[upper]) - np.median(explained[lower]) + 1e-6
        slope = max(float((np.median(residuals[upper]) - np.median(residuals[lower])) / run), 0.0)
        intercept = max(np.median(residuals - slope * explained), np.median(residuals) / 4)
        deviations = np.log(residuals / (intercept + slope * explained))
        log_limit = OUTLIERS.aggregate_stds * _MAD_TO_STD * np.median(np.abs(deviations))
        max_ratio = max(float(np.exp(log_limit)), OUTLIERS.min_aggregate_ratio)
        min_energy = OUTLIERS.min_energy_fraction * float(np.median(estimates.energies[is_particle]))
        return cls(is_contaminant, empty_log_odds, min_energy, np.array([slope, intercept]), max_ratio)

    def classify_images(self, estimates: PoseEstimates, gains: NDArray[np.float32]) -> NDArray[np.int8]:
        """Return the `ImageType` of each image."""
        explained, residuals = _split_powers(estimates, gains)
        conditions = {
            ImageType.EMPTY: (estimates.log_evidence < self.min_log_evidence) | (estimates.energies < self.min_energy),
            ImageType.CONTAMINANT: estimates.responsibilities @ self.is_contaminant > 0.5,
            ImageType.AGGREGATE: residuals > self.max_residual_ratio * np.polyval(self.residual_polynomial, explained),
        }
        return np.select(list(conditions.values()), list(conditions), ImageType.PARTICLE).astype(np.int8)


def _split_powers(
    estimates: PoseEstimates, gains: NDArray[np.float32]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the power that each image's template explains and the remainder, before `gains`."""
    explained = np.square(estimates.correlations, dtype=np.float64) / (estimates.energies + 1e-6)
    return explained / gains**2, np.maximum(estimates.powers - explained, 1e-6) / gains**2
