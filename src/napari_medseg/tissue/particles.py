"""The bias field of a frame in which small objects, such as cells, lie on a background."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.blocks.regions import Region
from .arrays import Float32Array
from .bias.correction import IntensityCorrection
from .bias.estimation import BiasFieldFit, compute_mean_preserving_scales
from .foreground.background import DarkBackground
from .foreground.detection import ForegroundDetection
from .illumination.solver import IlluminationFit, fit_illumination
from .illumination.summary import CellGrid, TileSummary, summarize_tile
from .parameters import FOREGROUND, ILLUMINATION
from .sampling.grid import measure_components
from .sampling.sample import FrameSampler, Sample
from .sampling.statistics import SampleStatistics


@dataclass(frozen=True)
class BackgroundIllumination:
    """The illumination of one frame. The lists have an entry for each channel."""

    cells: CellGrid
    summaries: list[TileSummary]
    fits: list[IlluminationFit]
    has_particles: bool
    """If not, the background lies around one object, and gives only the offset."""

    @property
    def correction(self) -> IntensityCorrection:
        offsets = np.array([fit.offset for fit in self.fits], np.float32)
        return IntensityCorrection(tuple(fit.field for fit in self.fits), offsets)

    def evaluate_bias(self, sample: Sample) -> Float32Array:
        """Return the fields at the sample's voxels, (channel, voxel)."""
        return np.array([sample.gather_from_grid(fit.field.evaluate_grid(sample.grid)) for fit in self.fits])

    def create_bias_fit(self, statistics: SampleStatistics, stiffness: float | None) -> BiasFieldFit:
        """Scale the fields so that the foreground keeps its mean. A given `stiffness` replaces the estimated one."""
        if stiffness is not None:
            fits = [
                fit_illumination([summary], self.cells, fit.offset, stiffness)
                for summary, fit in zip(self.summaries, self.fits, strict=True)
            ]
            return replace(self, fits=fits).create_bias_fit(statistics, None)
        bias_values = self.evaluate_bias(statistics.sample)
        scales = compute_mean_preserving_scales(statistics, bias_values)
        fields = tuple(fit.field.scale(scale) for fit, scale in zip(self.fits, scales, strict=True))
        return BiasFieldFit(
            replace(self.correction, fields=fields),
            bias_values * scales[:, None].astype(np.float32),
            self.fits[0].stiffness,
            self.fits[0].objective,
            all(fit.converged for fit in self.fits),
        )


def measure_background(
    sampler: FrameSampler, sample: Sample, detection: ForegroundDetection, extent: Region
) -> BackgroundIllumination | None:
    """Fit the illumination if small objects lie on a background, or if a background is shaded; else return None."""
    outline = detection.outline
    # The air of a volume varies with ghosts and reconstruction, and not with the field.
    is_planar = min(sampler.inputs.shape) == 1
    is_shaded = is_planar and any(not background.is_uniform for background in detection.backgrounds if background)
    if outline.max_variance is not None or not detection.is_content.any():
        return None
    if not is_planar and _is_one_solid_object(sample, detection):
        return None

    # The zeros of a photon count are background. Padding is too, if there is no other.
    if not detection.is_content.all():
        full_sample = replace(sampler, padding_values=None).sample(sample.grid)
        is_padding = full_sample.gather_from_grid(sample.scatter_to_grid(~detection.is_content))
        is_padding &= (full_sample.mean_squared_difference == 0).all(axis=0)
        is_sparse = is_padding.mean() > ILLUMINATION.max_padding_fraction
        sample = full_sample if is_sparse else full_sample.select(~is_padding)
    if sample.mask.mean() < FOREGROUND.max_cut_out_fraction:
        return None  # the main tissue of a stripped brain would pass for a background
    cells = CellGrid.from_grid(extent, sampler.inputs.spacing, sample.grid)
    summaries = [summarize_tile(sample, index, cells, sampler.neighborhood) for index in range(len(sample.values))]
    if not all(map(_is_background_consistent, summaries, detection.backgrounds, strict=True)):
        return None
    has_particles = any(summary.has_particles() for summary in summaries)
    if not has_particles and not is_shaded:
        return None
    fits = [fit_illumination([summary], cells, None, None) for summary in summaries]
    return BackgroundIllumination(cells, summaries, fits, has_particles)


def _is_background_consistent(summary: TileSummary, dark_background: DarkBackground | None) -> bool:
    """Whether the summary has a background, and its surface has not risen from uniform air to a tissue."""
    if dark_background is None or not dark_background.is_uniform:
        return summary.has_background
    mismatch = np.mean(summary.levels > dark_background.max_threshold)
    return summary.has_background and bool(mismatch <= ILLUMINATION.max_level_mismatch)


def _is_one_solid_object(sample: Sample, detection: ForegroundDetection) -> bool:
    """A quick test that spares a head the summary."""
    mask = sample.scatter_to_grid(detection.outline.compute_sample_mask(sample))
    sizes = measure_components(mask)
    return not mask.all() and bool(sizes.max(initial=0) >= ILLUMINATION.max_particle_fraction * sizes.sum())
