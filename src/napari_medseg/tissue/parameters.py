"""The tuned constants of each stage.

"Empirical" means chosen on generated heads, BrainWeb phantoms and the Colin 27 head.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class InputLimits:
    max_channel_count: int = 16
    """Each channel has its own bias field, so the cost grows in proportion."""
    min_tile_length: int = 16
    """A smaller tile has too few cells for a field."""
    magnitude_range: tuple[float, float] = (1e-12, 1e12)
    """Squared intensity differences stay normal float32 numbers within this range."""
    min_relative_range: float = 1e-5
    """The intensity range over the magnitude. It leaves about 100 float32 steps."""
    negative_quantile: float = 0.05
    """If this quantile is clearly negative, the image has no multiplicative field. Empirical."""
    max_negative_fraction: float = 0.1
    """Of the highest intensity: interpolation undershoots by less. Empirical."""


@dataclass(frozen=True)
class SamplingSchedule:
    point_count: int = 64_000
    """Grid points in one frame: 40 along each side of a cube. Empirical."""
    min_foreground_count: int = 8_000
    """With fewer foreground points the grid is refined. Empirical."""
    max_point_count: int = 1_024_000
    """Bounds the memory for a mask that fills little of its bounding box."""
    min_level_voxel_count: int = 2**22
    """A pyramid level of this size is fine enough to fit on: it is about a head at 1.2 mm."""
    max_thin_length: int = 8
    """A grid axis of at most this length has no interior, so its ends are not a border. Empirical."""
    min_component_size: int = 8
    """Sampled points in an object. Smaller components are noise. Empirical."""
    min_component_fraction: float = 0.02
    """Of the largest object. Empirical."""
    neighbor_std: float = 0.55
    """The standard deviation of the neighbors' weights over the radius. Empirical."""
    min_neighbor_weight: float = 0.05
    """An axis whose adjacent voxel weighs less has no neighbors, as across thick slices. Empirical."""


@dataclass(frozen=True)
class StatisticsSchedule:
    intensity_quantiles: tuple[float, float] = (0.02, 0.9)
    """They are mapped to 0 and 1. The upper one lies below fat. Empirical."""
    min_relative_noise: float = 0.02
    """Below this fraction of a channel's scale, tissues vary more than the noise. Empirical."""
    noise_margin: float = 1.5
    """Local variance above this multiple of the noise variance is an edge. Empirical."""
    noise_gradient_quantile: float = 0.3
    """The noise is measured in this fraction of the voxels, those with the lowest gradient. Empirical."""
    homogeneous_fraction: float = 0.2
    """The fraction of the foreground that is assumed to lie well within one tissue. Empirical."""
    outlier_quantile: float = 0.01
    """The tails at each end that do not count toward the intensity range. Empirical."""
    outlier_distance: float = 4.0
    """A voxel this many ranges from the middle of the range is an outlier. Empirical."""
    min_outlier_range: float = 0.25
    """The lower limit of that range, over the magnitude of a positive image. Empirical."""


@dataclass(frozen=True)
class EntropySchedule:
    """The initial bias field."""

    bin_width: float = 0.005
    """In log intensity. It is a quarter of the narrowest blur."""
    bin_count: int = 2400
    """Covers a factor of 400 on each side of the geometric mean."""
    blur_widths: tuple[int, ...] = (64, 16, 4)
    """In bins. A wide blur captures any bias field, but may fit anatomy. Empirical."""
    min_entropy_gain: float = 0.05
    """The coarse-to-fine solution must lower the entropy by this much to be preferred. Empirical."""
    min_intensity: float = 0.02
    """Normalized intensities are clipped here before the logarithm. Empirical."""
    density_floor: float = 0.01
    """Over the peak density. It bounds the score in empty bins. Empirical."""
    min_point_count: int = 4000
    """Enough for the ten coefficients of a quadratic. Empirical."""
    max_iterations: int = 30
    """For each blur width. Empirical."""
    tolerance: float = 0.15
    """The RMS change of the log field over the blur width. Empirical."""


@dataclass(frozen=True)
class BiasSchedule:
    """The Gauss-Newton estimate of the bias field."""

    span_count: int = 8
    """B-spline intervals along the longest side of the foreground. Empirical."""
    max_basis_size: int = 128
    """Rougher eigenfunctions are suppressed by every candidate penalty. Empirical."""
    rotated_span_count: int = 32
    """Four times `span_count`, for the spline that approximates a rotated field."""
    min_cluster_count: int = 6
    """Intensity clusters at the start, since one class can hold several tissues. Empirical."""
    min_cluster_contrast: float = 0.12
    """Clusters closer than this relative difference are one tissue under a residual field. Empirical."""
    min_tissue_contrast: float = 0.04
    """The same for two large clusters that are interleaved in space, as a residual field's are not. Empirical."""
    min_tissue_overlap: float = 0.4
    """The overlap of two clusters' distributions over the cells, above which they are interleaved. Empirical."""
    min_strong_field_std: float = 0.12
    """Of the initial log field. A stronger field outweighs anatomy, and is given more freedom. Empirical."""
    strong_field_degree: int = 4
    """Of its initial polynomial. A quadratic cannot follow a central peak, as at 7 T."""
    strong_field_stiffness: float = 0.5
    """Of that polynomial. Empirical."""
    cell_count: int = 12
    """Cells along the foreground. Anatomy varies between cells, so one cell's weight is bounded. Empirical."""
    saturation_density: float = 0.3
    """The fraction of a cell at which one cluster's voxels have half their weight. Empirical."""
    residual_scale: float = 5.0
    """The scale of the Geman-McClure weights, in median squared residuals. Empirical."""
    outer_fraction: float = 0.4
    """The fraction of an object in air that is treated as its outer layer. Empirical."""
    outer_weight: float = 0.2
    """The weight of that layer. Empirical."""
    min_outer_stiffness: float = 0.5
    """Skin, fat and muscle vary in space, and a less regularized field would follow them. Empirical."""
    stiffnesses: tuple[float, ...] = (0.25, 0.35, 0.5, 0.7, 1.0, 2.0)
    """Candidate cutoff wavelengths over the foreground's length, mostly half an octave apart."""
    shrinkages: tuple[float, ...] = (0.0, 0.004, 0.016, 0.06, 0.25, 1.0, 4.0)
    """Candidate ridge weights, a factor of 4 apart."""
    min_shrinkage: float = 1e-5
    """Keeps the normal equations positive definite."""
    stiffness_decay: float = 0.7
    """The factor per iteration by which a requested stiffness is approached: half an octave."""
    max_fold_fraction: float = 0.9
    """If one cluster has more of the signal, the cross-validation folds are spatial instead. Empirical."""
    selection_iterations: int = 6
    """The regularization is fixed after this many iterations, so that the fit converges. Empirical."""
    step_sizes: tuple[float, ...] = (1.0, 0.5, 0.25)
    """Of the backtracking line search."""
    max_log_bias: float = 8.0
    """Prevents overflow during a line search."""
    extrapolation_margin: float = 0.05
    """The log field may leave its range in the sample by this much. Empirical."""
    max_iterations: int = 80
    """Several times the usual number."""
    tolerance: float = 1e-3
    """The standard deviation of the field's relative change. It is below the field's error."""


@dataclass(frozen=True)
class ClusteringSchedule:
    subsample_size: int = 4000
    """Points for the initial centers. Empirical."""
    max_initial_iterations: int = 30
    """Of the hard-assignment mixture. Empirical."""
    min_class_size: float = 0.01
    """Over the mean class size. It keeps a class from shrinking to a few outliers. Empirical."""
    outer_weight: float = 1e-4
    """Of an object's outer layer in a second attempt, if the first has merged two tissues. It all but excludes fat."""
    max_inner_fraction: float = 0.25
    """Of a class that lies in the outer layer. Fat has about a tenth, and CSF in T2 about 0.4. Empirical."""
    min_gap_fraction: float = 0.7
    """Noise as wide as a gap would merge two centers. They stop at this fraction of the initial gap. Empirical."""
    max_iterations: int = 300
    """As for k-means in scikit-learn."""
    tolerance: float = 3e-4
    """The change of the centers over their range. Empirical."""
    min_frame_overlap: float = 0.7
    """With less label agreement between two frames, classes are matched by intensity rank. Empirical."""


@dataclass(frozen=True)
class SmoothingSchedule:
    min_alpha: float = 0.04
    """A lower weight changes almost no label, and is not worth the pass over the neighbors. Empirical."""
    max_alpha: float = 10.0
    """A voxel then weighs about as much as one neighbor."""
    tissue_std_tolerance: float = 1 / 9
    """Over the gap between two classes: the decision boundary is then 4.5 standard deviations away."""
    reference_noise_std: float = 1 / 4
    """Over that gap: one voxel in twenty is then mislabeled, and alpha is 1."""
    max_neighbor_difference: float = 0.5
    """In normalized intensity. It limits the effect of hot voxels. Empirical."""


@dataclass(frozen=True)
class ForegroundSchedule:
    """Padding and background. The empirical values were also checked on real heads and a mouse."""

    corner_size: int = 8
    """The side of the cube that is read at each corner. Noise is not constant over so many voxels."""
    max_padding_layers: int = 3
    """Paddings of different values within each other. Each costs a pass over the frame."""
    padding_margin: int = 3
    """In grid steps from a constant cell: a diagonal in 3D."""
    darkest_quantile: float = 0.01
    """A padding value below this quantile of the content is not shared by a tissue. Empirical."""
    min_padding_contrast: float = 0.03
    """Over the intensity range, at its edge. A compressed or saturated background is constant in parts. Empirical."""
    max_drawing_value_count: int = 32
    """An image with so few distinct values is a noise-free drawing. It is the largest class count."""
    min_fill_count: int = 20
    """Constant border points of one channel that indicate a fill value. Empirical."""
    max_enclosed_fill_fraction: float = 0.1
    """Of the covered points: a field of view is convex, and a stripped brain nearly so. Empirical."""
    hot_voxel_count: int = 30
    """The brightest sampled voxels, which Otsu's threshold ignores. Empirical."""
    min_dark_border_fraction: float = 0.25
    """A slab of a head has about this much air on its border. Empirical."""
    min_surrounding_fraction: float = 0.7
    """A background that is not close to zero fills this much of the border. No tissue of a cropped brain does."""
    peak_width: float = 3.0
    """The background's peak ends this many standard deviations above its center."""
    noise_margin: float = 5.0
    """The threshold in noise standard deviations. Rayleigh noise exceeds it at about one voxel in 20,000."""
    max_relative_threshold: float = 0.35
    """Over the foreground's contrast. A higher threshold would cut into dark tissue. Empirical."""
    outline_noise_margin: float = 2.5
    """Replaces `noise_margin` in that case, when only the cells on the outline are thresholded. Empirical."""
    min_relative_threshold: float = 0.1
    """The lowest threshold over the foreground's contrast. It leaves out weak ghosts. Empirical."""
    max_air_level: float = 0.25
    """Over the foreground's median: a darker peak is air. Empirical."""
    max_cut_out_level: float = 0.1
    """The same within an irregular outline, where the peak may be CSF. Empirical."""
    max_cut_out_fraction: float = 0.9
    """Content that fills less of its bounding box has an irregular outline. An ellipse fills 0.79."""
    max_relative_peak_std: float = 0.1
    """Over the foreground's contrast. Partial volumes make the peak of a tissue wider. Empirical."""
    max_layer_thickness: float = 0.06
    """Over the content's length: about 1 cm in a head, which is more than the CSF around a brain."""
    min_air_fraction: float = 0.05
    """The part of the content that lies beyond that distance from the object, if it is air. Empirical."""
    max_uniform_variation: float = 0.03
    """Over the foreground's contrast: a background that varies less is uniform. Empirical."""
    min_relative_offset: float = 0.05
    """Over the intensity scale: the noise floor of a multi-coil scan is less, and is no offset. Empirical."""
    max_relative_variance: float = 0.25
    """Over the local variance of a noise background: few of its voxels fall below this in 3D."""
    max_relative_response: float = 0.6
    """The noise kernel's mean response around a cell of the object, over that of the background. Empirical."""
    response_windows: tuple[int, int] = (7, 3)
    """The width over which it is averaged in 2D and in 3D. Adjacent responses are correlated in a dense 2D grid."""
    min_smooth_fraction: float = 0.02
    """The least part of the image that an object in a noise background fills. Empirical."""
    min_noise_ratio: float = 3.0
    """The background's noise over the object's. Empirical."""
    min_relative_noise: float = 0.1
    """The background's noise over the object's intensity range. Empirical."""
    min_white_fraction: float = 0.4
    """The noise kernel's response over the local standard deviation. It is 1 for white noise. Empirical."""
    max_sparse_mask_fraction: float = 0.25
    """A 3D mask that fills less of its bounding box may mark cells. A brain fills about half."""
    closing_radius: int = 2
    """In grid steps: it bridges the edges and the skull within a head. Empirical."""


@dataclass(frozen=True)
class IlluminationSchedule:
    """Here "empirical" means chosen on generated fluorescence and bright-field tiles."""

    max_tile_count: int = 128
    """Bounds the time for a large plate. The error has stopped falling well before."""
    total_point_count: int = 160_000
    """Shared among the tiles. Empirical."""
    min_point_count: int = 8000
    """In each tile. It gives 16 cells along each side."""
    cell_count: int = 400
    """20 along each side, which is twice the highest order of the basis."""
    min_cell_size: int = 30
    """Sampled points in a cell, for its mode. Empirical."""
    max_basis_size: int = 55
    """The polynomials up to degree 9 in 2D. Empirical."""
    homogeneous_fraction: float = 0.05
    """The least part of a tile that is background. Empirical."""
    max_variance_ratio: float = 5.0
    """Over that quantile of the local variance. Half of the voxels of pure noise pass."""
    mode_fraction: float = 0.4
    """The fraction of a cell's homogeneous points in its densest interval. Empirical."""
    min_relative_std: float = 1e-4
    """Over the intensity range. It stands in for the noise of a noise-free image."""
    surface_stiffness: float = 0.5
    """Of one tile's background surface. Empirical."""
    search_stiffness: float = 0.05
    """Of the field during the offset search. It is low, so that the penalty does not decide the offset."""
    surface_iterations: tuple[int, int] = (6, 3)
    """For the quadratic, and then for the whole basis. Empirical."""
    surface_scale: float = 8.0
    """Of the Geman-McClure weights, over the residuals' 30th percentile: 3 standard deviations."""
    inlier_limit: float = 3.0
    """In standard deviations: of background voxels, and the scale of the Cauchy weights."""
    object_limit: float = 5.0
    """In standard deviations: noise almost never exceeds it."""
    max_gradient_ratio: float = 6.0
    """Over the background's median gradient energy. Noise exceeds it at 2% of the voxels."""
    max_texture_ratio: float = 2.5
    """A background varies by at most this multiple of what its noise explains. Empirical."""
    darkest_quantile: float = 0.005
    """The offset cannot exceed this quantile of a tile, which leaves out dead pixels. Empirical."""
    min_background_fraction: float = 0.55
    """Of the tile, for a textured background. No tissue of a brain slice fills as much. Empirical."""
    min_distinct_fraction: float = 0.01
    """Of the tile: the objects that exceed `min_contrast` on a textured background. Empirical."""
    margin_fraction: float = 0.025
    """Of the tile's length: half a cell. Empirical."""
    min_object_count: int = 3
    """Sampled points behind one cell's contrast, so that a hot pixel is no object."""
    min_neighbor_contrast: float = 0.4
    """Over the highest contrast among the adjacent cells. Empirical."""
    min_contrast: float = 10.0
    """In standard deviations: twice `object_limit`."""
    min_contrast_count: int = 20
    """Cells that are needed to estimate the scatter about a fit. Empirical."""
    min_contrast_std: float = 0.02
    """The lowest scatter of log contrasts, so that the background still counts. Empirical."""
    min_noise_count: int = 8
    """Voxels behind one cell's mode or noise variance. Empirical."""
    regression_iterations: int = 3
    """Of the reweighted photon transfer regression. Empirical."""
    min_gain_significance: float = 3.0
    """In standard errors of the camera's gain."""
    read_noise_variance: tuple[float, float] = (1.5, 2.5)
    """Its mean and standard deviation in electrons squared. This assumes a read noise of 1 to 2 electrons."""
    degrees_of_freedom: float = 4.0
    """Of the t distribution, whose tails let the objects overrule the photon transfer of a noisier camera."""
    max_correlation: float = 0.9
    """Between adjacent cells' residuals. It bounds the loss of weight."""
    coefficient_std: float = 0.2
    """The prior on each coefficient of the log field: vignetting to a half is about this much."""
    stiffnesses: tuple[float, ...] = (0.25, 0.5, 1.0, 2.0, 4.0)
    """Candidate cutoff wavelengths over the tile's length, an octave apart."""
    reweighting_count: int = 2
    """Before the offset search. Empirical."""
    max_initial_field: float = 10.0
    """The initial field is clipped to this factor around its mean, where noise would make it negative."""
    tolerance: float = 0.5
    """The predicted decrease of chi-squared, of which 1 is a standard error."""
    offset_step_count: int = 8
    """Offsets on the initial grid. Adjacent ones differ about twofold in the background's signal."""
    min_signal_fraction: float = 0.004
    """The lowest background signal on that grid, over the background's level."""
    offset_tolerance: float = 0.02
    """Over the bracket of the search."""
    min_offset_evidence: float = 6.0
    """In chi-squared: an offset must be significant at about 1%."""
    step_sizes: tuple[float, ...] = (1.0, 0.5, 0.1, 0.01)
    """Of the backtracking line search."""
    max_iterations: int = 30
    """Several times the usual number."""
    min_particle_count: int = 3
    """Two objects may be two limbs."""
    min_cut_out_count: int = 8
    """The same on a constant background, where a slice of a stripped brain has several parts."""
    max_particle_fraction: float = 0.5
    """The largest object's part of all objects. Empirical."""
    min_border_fraction: float = 0.25
    """The part of the border that touching cells cover. Empirical."""
    max_level_mismatch: float = 0.1
    """The part of the cells whose level may exceed a uniform dark background. Empirical."""
    min_gap_count: int = 20
    """Gaps of background in a 2D image of touching cells. A slice of a head has fewer. Empirical."""
    max_padding_fraction: float = 0.5
    """A constant that fills more of the content's bounding box is the background itself."""


@dataclass(frozen=True)
class QualityLimits:
    min_class_count: int = 3
    """Two classes merge tissues by intention."""
    min_voxel_count: int = 1000
    """With fewer sampled voxels, a class's histogram has valleys by chance. Empirical."""
    bin_count: int = 48
    """Of the histogram of one class. Empirical."""
    blur_width: float = 1.5
    """In bins. Empirical."""
    min_valley_ratio: float = 0.6
    """A histogram whose valley is lower than this, over its lesser peak, has two modes. Empirical."""
    retry_valley_ratio: float = 0.85
    """Below this, an object in air is classified again without its outer layer. Empirical."""
    min_mode_fraction: float = 0.25
    """Each mode holds at least this fraction of its class. Empirical."""


INPUT = InputLimits()
SAMPLING = SamplingSchedule()
STATISTICS = StatisticsSchedule()
ENTROPY = EntropySchedule()
BIAS = BiasSchedule()
CLUSTERING = ClusteringSchedule()
SMOOTHING = SmoothingSchedule()
FOREGROUND = ForegroundSchedule()
ILLUMINATION = IlluminationSchedule()
QUALITY = QualityLimits()
