"""The tuned constants of the atlas pipeline.

Lengths are in standard millimeters: those of an atlas that is scaled to the volume of the ICBM152 brain. "Empirical"
means chosen on T1, T2 and FLAIR heads from the IXI, OASIS and Ljubljana MS collections, and on Colin 27.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class HeadModelSchedule:
    brain_volume: float = 1.886e6
    """The volume of the ICBM152 2009a brain mask in mm³, which defines the standard millimeter."""
    spacing: float = 2.0
    """Of the priors and of the working image. An average of many brains has little finer detail."""
    coarse_spacing: float = 4.0
    """Of the image in the affine stage. It still resolves the skull."""
    margin: float = 20.0
    """Around the brain. It holds the skull and the scalp."""
    surface_std: float = 1.5
    """The blur of the brain's surface. Empirical."""
    skull_depth: tuple[float, float] = (5.0, 1.5)
    """The distance from the brain at which the skull ends, and the logistic width of that boundary. Empirical."""
    scalp_depth: tuple[float, float] = (15.0, 3.0)
    """The same for the scalp. Empirical."""
    base_direction: tuple[float, float] = (0.35, 0.08)
    """The inferior component of the brain's normal beyond which the skull base begins, and its width. Empirical."""
    base_normal_std: float = 12.0
    """The blur of the distance map before its normal is taken. Empirical."""
    min_probability: float = 1e-3
    """Added to each prior, so that no voxel has a likelihood of 0."""


@dataclass(frozen=True)
class RecognitionSchedule:
    field_of_view_range: tuple[float, float] = (100.0, 700.0)
    """The two longest sides of a head scan, in mm: wider than an infant's brain, and shorter than a body."""
    min_slab_thickness: float = 40.0
    """In mm. A thinner slab does not determine the pose."""
    min_axis_length: int = 10
    """In voxels."""
    unitless_length_range: tuple[int, int] = (64, 1024)
    """The longest axis of a head scan in voxels, for an image with no unit."""
    max_aspect_ratio: float = 3.0
    """Of the field of view of an image with no unit."""
    radius_range: tuple[float, float] = (36.0, 120.0)
    """Of the largest ball in the foreground, in mm: from a child's stripped brain to beyond an adult's head."""
    typical_width: float = 175.0
    """The middle one of a head's three extents in mm, which gives an image with no unit its scale. Empirical."""
    min_radius_voxels: float = 6.0
    """The same radius in voxels of the coarse image, for an image with no unit."""
    max_negative_fraction: float = 0.1
    """A lower quantile than this fraction of the maximum, below 0, marks CT or z-scores rather than a magnitude."""
    min_component_fraction: float = 0.8
    """A head is one object. Empirical."""
    min_match: float = 0.17
    """Intact heads reach 0.4 to 0.6, badly damaged ones about 0.2, and other objects stay below 0.15. Empirical."""


@dataclass(frozen=True)
class LikelihoodSchedule:
    bin_count: int = 48
    """Of each class's intensity histogram. Empirical."""
    max_intensity: float = 2.4
    """The last bin, over the typical intensity of the brain. It holds fat in T1 and CSF in T2."""
    outlier_fraction: float = 0.01
    """The weight of the whole image's histogram in each class's, which bounds a likelihood ratio."""
    batch_size: int = 2**14
    """Points in one task. It is fixed, so that sums do not depend on the thread count."""


@dataclass(frozen=True)
class AffineLevel:
    is_coarse: bool
    point_count: int
    iteration_count: int
    shape_weight: float
    """The penalty of a squared deviation from the expected scale, in nats per point."""


@dataclass(frozen=True)
class AffineSchedule:
    levels: tuple[AffineLevel, ...] = (AffineLevel(True, 6000, 14, 2.0), AffineLevel(False, 12000, 10, 0.3))
    """Nearly rigid at first, or the brain would stretch over the neck. Empirical."""
    screening_level: AffineLevel = AffineLevel(True, 1500, 7, 2.0)
    """For ranking many initial orientations. Empirical."""
    tilt_degrees: float = 35.0
    """Of the tilted initial orientations: a little over the capture range. Empirical."""
    candidate_count: int = 2
    """The best screened orientations, which are refined."""
    step_factor: float = 1.5
    """Over-relaxation, since the outer product of the scores overestimates the curvature. Empirical."""
    flattening_std: float = 30.0
    """The scale above which intensity variation is removed as a bias field. Empirical."""
    foreground_threshold: float = 0.4
    """Over the local mean of the foreground. Empirical."""
    background_threshold: float = 0.15
    """Over the mean of the brighter voxels, before flattening. It lies below tissue under a surface coil."""
    min_noise_roughness: float = 0.25
    """Adjacent voxels of a ratio image's air differ by more than this fraction of its mean. Empirical."""
    min_roughness_ratio: float = 3.0
    """They also differ this many times more than those of its smoothest tissue. Empirical."""
    stripped_fraction: float = 0.7
    """An image is stripped if this fraction of the voxels around its foreground is exactly 0. Empirical."""
    cranium_height: float = 100.0
    """The part below the top of the head whose centroid gives the initial position."""
    head_height: float = 170.0
    """The part below the top of the head that is sampled. It ends below the cerebellum."""
    vertex_distance: float = 6.0
    """From the brain to the top of the foreground: halfway between a stripped brain and a head."""
    conclusive_match: float = 0.38
    """A pose that matches this well ends the search. Empirical."""
    match_depth: float = 6.0
    """The match is measured this far inside the brain, so that an outline alone does not count."""
    match_std: float = 6.0
    """Variation above this scale does not count toward the match. Empirical."""


@dataclass(frozen=True)
class DeformationSchedule:
    control_point_spacing: float = 10.0
    """Empirical."""
    bending_weight: float = 50.0
    """In nats mm². With less, the priors follow the image and no longer correct it. Empirical."""
    membrane_length: float = 100.0
    """Above this length the penalty is on stretching rather than on bending. Empirical."""
    round_count: int = 3
    """The histograms are updated before each round."""
    iteration_count: int = 9
    """Of L-BFGS in a round. Empirical."""
    point_spacing: float = 4.0
    """Empirical."""
    margin: float = 14.0
    """The distance from the brain within which voxels take part."""


@dataclass(frozen=True)
class ExtractionSchedule:
    smoothing_std: float = 1.5
    """Of the posterior probability of the brain. Empirical."""
    threshold: float = 0.4
    """Below 0.5, since blurring shrinks a convex surface, and CSF is hard to tell from bone. Empirical."""
    stripped_threshold: float = 0.02
    """For a stripped brain, where all that is not padding is likely to be brain."""
    stripped_fraction: float = 0.8
    """An image is stripped if this fraction of its skull is exactly 0."""


@dataclass(frozen=True)
class AtlasQualityLimits:
    min_match: float = 0.5
    """After the deformation. Empirical, on intact and damaged scans."""
    max_stretch: float = 1.4
    """The largest scale of the affine transform over its smallest. Intact heads stay below 1.25."""
    min_coverage: float = 0.97
    """Of the atlas's brain. Routine axial scans omit up to this much of the medulla and the vertex. Empirical."""


@dataclass(frozen=True)
class ClassificationSchedule:
    neighbor_fraction: float = 0.75
    """Neighbors get this weight, of 1, at a spacing of 1 mm, and less in proportion to a larger voxel's area."""
    max_prior_voxels: int = 2**21
    """Priors that users give are held in memory at no more than this size: a head at 1.7 mm."""


@dataclass(frozen=True)
class DifferenceSchedule:
    gain_std: float = 0.1
    """The scale above which a ratio of two visits is taken for gain, over the object's length. Empirical."""
    points_per_std: float = 4.0
    """The resolution at which that ratio is sampled."""
    unchanged_fraction: float = 0.8
    """The voxels whose ratio is closest to the median, which estimate the gain. Empirical."""


HEAD_MODEL = HeadModelSchedule()
RECOGNITION = RecognitionSchedule()
LIKELIHOOD = LikelihoodSchedule()
AFFINE = AffineSchedule()
DEFORMATION = DeformationSchedule()
EXTRACTION = ExtractionSchedule()
QUALITY = AtlasQualityLimits()
CLASSIFICATION = ClassificationSchedule()
DIFFERENCE = DifferenceSchedule()
