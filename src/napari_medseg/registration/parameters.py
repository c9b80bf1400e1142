"""The options of one registration, and every tuned number.

Lengths are in units of the foreground's radius unless a comment says otherwise, and intensities run from 0 to 1.
"Phantoms" are the generated heads. "Real scans" are the labeled brains, the lung CT, the CT-MR pair and the stained
sections of docs/benchmarks.md.
"""

from dataclasses import dataclass
from typing import Literal

Model = Literal["translation", "rigid", "similarity", "affine", "deformable"]
Metric = Literal["mutual-information", "normalized"]
Interpolation = Literal["nearest", "linear", "cubic"]


@dataclass(frozen=True, kw_only=True)
class RegistrationParameters:
    """The scalar options of `register`, which documents them and holds their defaults."""

    model: Model
    search: bool
    metric: Metric
    bins: int | None
    knot_spacing: float | None
    smoothness: float
    interpolation: Interpolation
    fill: float | None
    reference: int | None
    channel: int | None

    @property
    def is_normalized(self) -> bool:
        return self.metric == "normalized"


@dataclass(frozen=True)
class BfgsSchedule:
    """Lengths are in units of the level's resolution."""

    max_iterations: int
    tolerance: float
    first_step: float = 0.5


@dataclass(frozen=True)
class PreprocessingParameters:
    max_voxel_count: int = 2**23  # bounds time and memory; a larger image is binned
    max_deformable_voxel_count: int = 2**25  # an image up to this size, such as a 0.7 mm head, is not binned
    min_side: int = 8  # the smallest side that leaves two pyramid levels
    range_sample_count: int = 2**16  # resolves the 0.998 quantile
    min_range_support: int = 1000  # samples off the median, below which the whole image is read instead
    range_quantiles: tuple[float, float] = (0.9, 0.998)  # bulk and tail; empirical, on phantoms with outliers
    max_tail_ratio: float = 4.0  # of the tail to the bulk; empirical, on phantoms with outliers
    min_padding_fraction: float = 0.01  # smaller constant regions do not affect the range
    min_padding_step: float = 0.2  # of the range; in CT, padding lies 0.3 or more below air
    max_background_spread: float = 0.1  # of the range; above the noise of air, and below any tissue contrast
    overview_voxel_count: int = 2**17  # about 4 mm in a head
    overview_sigma: float = 0.7  # in voxels; suppresses noise before edge detection
    edge_threshold: float = 0.3  # of the typical edge strength; empirical, on phantoms
    level_sigma: float = 0.5  # of the resolution: the usual anti-aliasing width
    max_size_ratio: float = 0.7  # below this ratio the smaller or finer image supplies the points; empirical
    finest_resolution: tuple[float, float] = (1 / 96, 1 / 512)  # in 3D and 2D; bounds the time
    coarsest_resolution: tuple[float, float] = (1 / 10, 1 / 16)  # in 3D and 2D; empirical, on phantoms


@dataclass(frozen=True)
class MetricParameters:
    bin_range: tuple[int, int] = (8, 64)  # empirical, on phantoms
    samples_per_joint_bin: float = 5.0  # the usual minimum expected count of a contingency table
    candidates_per_point: int = 3  # among which edges are preferred; empirical, on phantoms
    uniform_sampling_weight: float = 0.3  # of the mean edge strength; empirical, on phantoms
    points_per_histogram: int = 2**15  # separate histograms tolerate a bias field; empirical, on phantoms
    chance_information: float = 1 / 6  # nats per joint bin and point: a third of Miller's bias, for the Parzen window
    monitor_point_count: int = 2**14  # fills the joint histogram that is displayed
    block_sides: tuple[int, int] = (24, 48)  # in points, in 3D and 2D; empirical, on phantoms with a bias field
    min_block_point_count: int = 200  # fills 8 x 8 bins
    max_block_bin_count: int = 48  # empirical, on phantoms
    block_point_spacing: float = 0.7  # of the resolution; empirical, on phantoms
    normalized_scale: float = 0.25  # normalized mutual information changes less, by about the joint entropy


@dataclass(frozen=True)
class OptimizerParameters:
    max_step: float = 1.5  # in resolutions: about the capture range of one level
    metric_drop_tolerance: float = 0.05  # above the metric's discontinuities; empirical, on phantoms
    hessian_damping: float = 0.05  # of the mean eigenvalue; empirical, on phantoms
    lbfgs_memory: int = 8  # within the 3 to 20 that Nocedal and Wright suggest
    lbfgs_max_step: float = 3.0  # in resolutions; empirical, on phantoms
    lbfgs_tolerance: float = 0.02  # in resolutions; empirical, on phantoms


@dataclass(frozen=True)
class SearchRound:
    start_count: int
    candidate_count: int
    """How many of the initial matrices are optimized."""
    refined_count: int
    """How many of those optima go on to the finer level."""
    min_translation_spread: float = 0.0


@dataclass(frozen=True)
class SearchParameters:
    """All are empirical, on phantoms and real heads at arbitrary poses, for the least time that finds every pose."""

    rounds: tuple[SearchRound, ...] = (SearchRound(2048, 160, 4, 0.1), SearchRound(12288, 640, 8, 0.3))
    symmetry_round: SearchRound = SearchRound(72, 72, 4)  # covers the 48 symmetries of a box, shifts and flips
    screening_point_count: int = 300
    coarse_point_count: int = 600
    initial_point_count: int = 2000
    fine_point_count: int = 4000
    initial_schedule: BfgsSchedule = BfgsSchedule(40, 0.03)
    screening_schedule: BfgsSchedule = BfgsSchedule(7, 0.1, 1.0)
    coarse_schedule: BfgsSchedule = BfgsSchedule(16, 0.08, 1.0)
    fine_schedule: BfgsSchedule = BfgsSchedule(20, 0.04)
    perturbation_schedule: BfgsSchedule = BfgsSchedule(12, 0.08)
    max_restart_count: int = 3
    min_perturbation_gain: float = 1.02
    reflected_count: int = 2
    symmetry_shift: float = 0.5
    small_rotation_scale: float = 1 / 6  # of the angle, for the third of the initial matrices that stay upright
    min_optimum_distance: float = 0.2  # optima that are further apart are distinct
    max_ambiguity_ratio: float = 0.7  # the search ends if no distinct optimum reaches this fraction of the best score
    min_candidate_ratio: float = 0.6  # optima with this fraction of the best score may still win after deformation
    max_deformation_candidates: int = 4
    initial_pose_bonus: float = 1.05  # so that a tie does not rotate an image
    anisotropy_penalty: float = 0.4  # a scale anisotropy of 1.2 costs 1% of the score, and one of 2 costs 17%


@dataclass(frozen=True)
class RefinementParameters:
    point_count: int = 2**14  # on intermediate levels; empirical, on phantoms
    final_point_count: int = 2**17  # empirical: gives 0.05 voxels on phantoms
    schedule: BfgsSchedule = BfgsSchedule(40, 0.02, 0.15)  # empirical, on phantoms
    final_schedule: BfgsSchedule = BfgsSchedule(40, 0.003, 0.15)  # well below the accuracy of the metric
    max_final_drift: float = 0.1  # in resolutions, over the second half of the iterations: less is noise
    min_slice_thickness: float = 2.0  # in resolutions, from which partial volume is checked for bias
    robust_bin_count: int = 8  # the bias grows with the count; empirical, on the one real CT-MR pair with markers
    robust_point_count: int = 2**16  # empirical: gives 0.2 voxels on phantoms
    final_robust_point_count: int = 2**19  # sampling then moves the result by 0.1 mm on that pair, not 0.3 mm
    max_robust_distance: float = 0.6  # in resolutions: three times that error


@dataclass(frozen=True)
class BSplineParameters:
    """Empirical, on phantoms, unless a comment gives another origin."""

    spacing: float = 1 / 8
    min_spacing: float = 3.0  # in voxels
    max_control_point_count: int = 2**18  # bounds memory
    max_mesh_size: int = 512  # bounds the time of the preconditioner's eigendecomposition
    final_point_count: int = 2**19
    point_count: int = 2**17
    candidate_point_count: int = 2**15
    candidate_iterations: int = 30
    iteration_range: tuple[int, int] = (12, 40)
    point_evaluation_budget: int = 6 * 2**19  # per level, so that levels with few points get more iterations
    bending_weight: float = 0.04  # at smoothness=1
    bending_growth: float = 3.0  # from each level to the next coarser one
    metric_curvature: float = 0.04  # nats lost for a squared step of one resolution
    barrier_jacobian: float = 0.3  # the folding penalty acts below this determinant
    barrier_weight: float = 100.0
    min_jacobian: float = 0.05  # a margin above 0, for the points between those that are tested
    max_fade_width: int = 16  # in control points; bounds the size of the transform


@dataclass(frozen=True)
class DenseSchedule:
    """The regularization of the dense stage. Tuples hold one entry per level, finest last."""

    iterations: tuple[int, ...]
    diffusion_weights: tuple[float, ...]
    """The weight of each neighbor when the displacement is smoothed, at most 0.25."""
    update_passes: int
    """How many times each update is smoothed by (1, 2, 1) / 4."""
    window_passes: int
    """How many such passes form the correlation window."""
    momentum: float
    noise_floor: float
    """The intensity variation that is added to each window, so that noise alone does not correlate."""


@dataclass(frozen=True)
class DenseParameters:
    stiff: DenseSchedule = DenseSchedule((30, 30, 15), (0.12, 0.12, 0.12), 2, 3, 0.6, 0.003)  # mouse brains and lung
    flexible: DenseSchedule = DenseSchedule((40, 40, 20), (0.08, 0.05, 0.03), 1, 2, 0.75, 0.015)  # human brains
    max_voxel_count: int = 2**23  # bounds time and memory
    bspline_level_count: int = 2  # before the dense stage; more do not change its result on real scans
    level_sharpness: float = 0.75  # of the resolution; empirical, on real scans
    block_sides: tuple[int, int] = (32, 64)  # in voxels, in 3D and 2D: about those of the B-spline stage
    max_bin_count: int = 32  # empirical, on brains with a simulated second contrast
    rescan_correlation: float = 0.92  # r ** 2 from which the B-spline is completed first; rescans of phantoms
    damping: float = 2.0  # a quarter of the curvature of a textured cell; empirical, on real scans
    max_update: float = 0.25  # in nodes: half a voxel, which keeps each update invertible
    min_squared_correlation: float = 0.3  # between the stained sections, 0.2 or less, and the other real scans
    min_sign_agreement: float = 0.8  # mean r over mean |r|, above which the contrasts agree
    min_fine_sign_agreement: float = 0.7  # the same at full resolution: T1 and T2 phantoms reach 0.55, two brains 0.84
    min_information_gain_ratio: float = 0.1  # to the gain in correlation: 0.05 for mismatched phantoms, 0.2 for mice
    min_stiff_gain: float = 0.01  # of 1 - r; different mice gain 0.02 or more
    min_rescan_gain: float = 0.08  # above the gain of rescanned phantoms, and below that of different subjects
    min_flexible_gain: float = 0.18  # between the lung, at 0.1, and different human brains, at 0.3
    validation_window_passes: int = 1  # the smallest window, which sees the detail that the fit did not
    structure_floor: float = 0.03  # windows with less variation count less; about the noise of a clinical scan
    sharpening_weight: float = -0.07  # half the variance that cubic interpolation adds to linear
    precision: float = 0.01  # in voxels: coefficients are rounded to this or finer, which shortens text files
    history_interval: int = 5  # iterations between entries of the metric history


@dataclass(frozen=True)
class StaticStructureParameters:
    """A residual is 1 - r, for the local correlation r. Empirical, on generated CT and microscopy images."""

    cell_counts: tuple[int, int] = (2**17, 2**14)  # of the comparison grid, in 3D and 2D
    max_static_residual: float = 0.15
    max_variance_ratio: float = 1.5  # between the two images, in a static cell
    max_residual_ratio: float = 0.1  # of the 0.9 quantile of the residuals
    max_explained_residual: float = 0.3
    min_residual_ratio: float = 2.0  # by which one motion must beat the other in a cell
    min_residual_difference: float = 0.002
    min_static_fraction: float = 0.05
    min_moving_fraction: float = 0.06
    background_sigma: float = 3.0  # in cells
    min_background_variance: float = 0.8  # the fraction of all variance from which illumination dominates
    min_background_correlation: float = 0.95


@dataclass(frozen=True)
class SeriesParameters:
    """Empirical, on generated time-lapses, fMRI, PET and sections, unless a comment gives another origin."""

    survey_frame_count: int = 8  # frames that are read to choose the reference
    min_content_ratio: float = 0.2  # of the highest contrast in the series, for a frame to be the reference
    min_anchor_correlation: float = 0.9  # from which a separate fixed image counts as a frame of the series
    batch_size: int = 16  # frames between updates of the template; one for each of 16 threads
    finest_resolution: tuple[float, float] = (1 / 48, 1 / 256)  # in 3D and 2D
    point_counts: tuple[int, int, int] = (1500, 3000, 10_000)  # on each of the three levels
    border_width: float = 5.0  # in voxels: no points lie there, since the filters leave a static artifact
    border_fraction_range: tuple[float, float] = (0.02, 0.12)  # of each side
    smoothing_sigma: float = 1.0  # in voxels; with less, aliasing shortens motion below one voxel
    background_sigma: float = 4.0  # in voxels of each level
    max_iterations: int = 20
    tolerance: float = 0.01  # in voxels of each level
    min_trusted_correlation: float = 0.6  # below this, a frame is also registered by mutual information
    min_correlation: float = 0.3
    min_fine_correlation: float = 0.2  # below this, the finest level is mostly noise, and is ignored
    min_template_ratio: float = 0.9  # of the correlation with the neighbor, for the template to take precedence
    min_template_overlap: float = 0.7
    template_memory: int = 32  # in frames
    min_jump: float = 0.1
    jump_ratio: float = 5.0  # of the median step between neighbors
    jump_correlation_ratio: float = 0.8  # of the median correlation: a jump that matches this well is real motion


@dataclass(frozen=True)
class BackgroundParameters:
    """Fractions of the intensity range, or of the samples. Empirical, on real CT, MR and stained sections."""

    extreme_width: float = 0.15
    min_dark_fraction: float = 0.1
    min_bright_fraction: float = 0.5
    max_spread: float = 0.025
    zero_tolerance: float = 0.06  # a background this close to 0 is the noise floor of a magnitude image


@dataclass(frozen=True)
class QualityThresholds:
    """Set on seed 0 of benchmarks/quality.py, and on the real scans."""

    min_overlap: float = 0.2
    min_score: float = 0.05
    min_sharpness: float = 0.19
    sharpness_distance: float = 1.5  # in resolutions
    min_detail: float = 0.01
    conclusive_detail: float = 0.08  # this much shared detail outweighs a blunt optimum
    max_rival: float = 0.85
    max_nearby_rival: float = 0.95
    max_mirror: float = 1.1
    max_scale: float = 3.0
    max_stretch: float = 2.0
    min_unfolded: float = 0.9
    min_improvement: float = 0.9
    max_part_shift: float = 0.08
    min_part_gain: float = 1.5  # of a part's score, at its own optimum
    min_part_ratio: float = 0.6  # of the best part's score
    part_search_radius: float = 0.4
    part_candidate_count: int = 512
    part_screening_count: int = 300  # points
    part_refined_count: int = 6
    part_point_count: int = 1000
    part_bin_count: int = 12
    part_schedule: BfgsSchedule = BfgsSchedule(10, 0.1, 1.0)


PREPROCESSING = PreprocessingParameters()
METRIC = MetricParameters()
OPTIMIZER = OptimizerParameters()
SEARCH = SearchParameters()
REFINEMENT = RefinementParameters()
BSPLINE = BSplineParameters()
DENSE = DenseParameters()
STATIC = StaticStructureParameters()
SERIES = SeriesParameters()
BACKGROUND = BackgroundParameters()
QUALITY = QualityThresholds()
