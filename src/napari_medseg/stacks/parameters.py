"""The options of one run, and the tuned constants of the method.

"Empirical" values were chosen on simulated ribosome particles with continuous views, colored noise and junk, and
checked on generated stacks with discrete views. Lengths are in periods of the alignment's band limit, and
frequencies in cycles across the particle's diameter, so that none depends on the pixel size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from ..core.blocks.arrays import Array
from ..core.image import Image
from ..core.options import Option

MAX_COMPONENT_COUNT = 256

Metric = Literal["euclidean", "chi-square", "modulation"]
ClassCount = Annotated[int, Option("The number of classes. The tree can be cut again at any other.", 1, 100_000)]
Refine = Annotated[bool, Option("Refine the cut by k-means, which moves each image to the nearest class.")]
_OUTLIER_FRACTION = Option("The fraction of each class, worst members first, to leave out of its average.", 0, 0.9)
OutlierFraction = Annotated[float, _OUTLIER_FRACTION]
OptionalOutlierFraction = Annotated[float | None, _OUTLIER_FRACTION]


@dataclass(frozen=True, kw_only=True)
class ClassificationParameters:
    """The options of `classify`, which documents them."""

    class_count: int
    align: bool | None
    components: int | Sequence[int] | None
    mask: Image | Array | None
    diameter: float | None
    diameter_angstroms: float | None
    normalize: bool | None
    lowpass: float | None
    highpass: float | None
    binning: int | None
    metric: Metric
    ctf: bool
    max_shift: float | None
    refine: bool
    outlier_fraction: float
    seed: int


@dataclass(frozen=True)
class StackPreprocessingParameters:
    max_pixel_count: int = 2**15  # larger images are binned; bounds the cost of the eigenimages
    particle_side: int = 64  # pixels across a particle; holds ALIGNMENT.max_cycles
    probed_value_count: int = 2**22  # kept to test for signal beyond the cutoff; 16 MiB
    min_probed_image_count: int = 256  # enough for that test at any box size
    soft_edge_fraction: float = 0.15  # of a circular mask's radius; avoids ringing
    lowpass_edge_fraction: float = 0.2  # of the cutoff frequency, over which a low-pass filter falls; avoids ringing
    ring_significance: float = 4.0  # standard errors; a false alarm among 100 rings is rarer than 1%
    noise_ring_fraction: float = 0.7  # the rings from here to Nyquist give the noise floor
    max_cutoff_fraction: float = 0.8  # a higher cutoff leaves no stretch of flat noise to judge by
    noise_edge_margin: float = 1.1  # over the largest singular value of noise; empirical, on generated stacks
    min_pixel_weight: float = 1e-3  # of the mean weight in chi-square and modulation, so empty pixels do not dominate
    max_magnitude: float = 1e15  # unnormalized values whose sums of squares still fit float32
    pixel_size_tolerance: float = 1e-3  # relative; smaller differences move the box's edge by under 0.1 pixel of 200


@dataclass(frozen=True)
class ExposureParameters:
    """When images other than particles are normalized. Empirical, on photographs, digits and generated stacks."""

    image_count: int = 1000
    pixel_count: int = 1024
    images_per_quantile: int = 50  # with fewer, chance would leave gaps between quantiles
    min_contrast_ratio: float = 1.15  # between the quartiles of the contrast
    min_similarity: float = 0.3  # the mean correlation of an image with the mean image
    gap_ratio: float = 2.5  # a drop in density that separates two modes


@dataclass(frozen=True)
class DiameterParameters:
    image_count: int = 2000  # gives the radial profile to 1% of the noise
    band_cycles: tuple[float, float] = (3, 16)  # across the box; above gradients of the ice, below pure noise
    retained_fraction: float = 0.8  # the strongest images are often contaminants; empirical
    outer_radius: float = 0.6  # of the box's side; reaches into the corners
    significance: float = 1.5  # standard errors of one pixel, and so at least 4 of a smoothed ring
    edge_fraction: float = 0.1  # of the peak's excess power; empirical
    margin: float = 1.05  # empirical
    min_box_fraction: float = 0.3  # boxes are conventionally 1.5 to 2 diameters wide


@dataclass(frozen=True)
class AlignmentParameters:
    default_cycles: float = 10.0  # empirical; the cost grows with about its fifth power
    max_cycles: float = 32.0  # the most that `lowpass` can ask for
    min_cycles: int = 3  # a narrower basis has too few orders to define an angle
    max_shift_fraction: float = 0.15  # of the box; the documented default
    sample_count: int = 32_000  # training images; about 130 MiB
    max_sample_value_count: int = 2**26  # of the training images on their grid; 256 MiB
    conversion_batch_size: int = 2048  # images; one batch also gives the typical power, to a few percent
    max_power_ratio: float = 1.25  # to the median image, above which an image is attenuated; empirical
    min_evidence_fraction: float = 0.03  # of the template's energy, below which all shifts are searched; empirical
    refinement_spacings: tuple[float, ...] = (0.5, 0.25)  # of the search lattice; the error ends below 0.05 periods
    min_reference_count: int = 6  # empirical; fewer merge distinct views
    references_per_class: float = 1.5  # spare references escape local optima when no view has its opposite
    unpaired_reference_count: int = 24  # beyond this many, views are taken to come in opposite pairs
    paired_references_per_class: float = 0.6  # half of the classes, and spares for contaminants
    reference_count: int = 64  # empirical; a sphere of views at about 10 degrees from the nearest template
    max_reference_count: int = 160  # bounds the time of an image's search
    images_per_reference: int = 100  # empirical; with fewer, references fit their own noise
    min_images_per_reference: int = 16  # the same, when the class count asks for more references


@dataclass(frozen=True)
class MatchingParameters:
    shift_spacing_periods: float = 0.47  # of the hexagonal lattice; loses about 15% of the correlation
    search_radius_stds: float = 2.7  # holds 97% of Gaussian shifts
    candidate_count: int = 14  # pairs of template and shift evaluated exactly; about a tenth of the screen's time
    angles_per_order: int = 3  # 1.5 times Nyquist, for the parabola through the peak
    screened_angles_per_order: float = 2.5  # loses about 6% of the correlation
    screened_energy_fraction: float = 0.95  # of the templates' non-circular energy; empirical
    min_screened_orders: int = 8  # so that nearly circular references can gain detail
    scale_std: float = 0.3  # of an image's contrast; empirical
    empty_prior: float = 0.05  # the prior odds of an image of noise alone; empirical
    images_per_task: int = 48  # fixed, so that sums do not depend on the thread count


@dataclass(frozen=True)
class LearningParameters:
    """The schedule of the stochastic optimization. All values are empirical."""

    initial_reference_count: int = 16
    initial_images_per_reference: int = 20
    detail_cycles: float = 4.0  # most initial references hold only higher frequencies
    step_count: int = 10  # in each round of a stage
    max_round_count: int = 5  # in a stage
    confident_evidence: float = 25.0  # a stage has about this many rounds, divided by the median log-evidence
    final_step_count: int = 8
    batch_images_per_reference: int = 20
    min_batch_size: int = 320
    retention: float = 0.6  # the weight of the running sums when a mini-batch is added
    final_retention: float = 0.8
    noisy_retention: float = 0.92  # in a second final round, if the evidence is weak
    held_out_count: int = 400
    min_evidence_gain: float = 0.2  # the median gain of held-out images that justifies more references
    split_perturbation: float = 0.2  # in prior standard deviations
    starved_fraction: float = 0.35  # of the mean population, below which a reference is dropped
    weak_energy_fraction: float = 0.3  # of the median energy; such a reference only collects empty picks
    contaminant_split_weight: float = 0.25
    centering_pseudocount: float = 30.0  # images; damps the centering of small references
    prior_iterations: int = 2
    pseudocount_fraction: float = 0.2  # of the mean count, added to each template's
    min_signal_to_noise: float = 0.1  # of the prior on a coefficient
    min_noise_fraction: float = 0.1  # of the mean power; in clean images it stands for the errors of the poses
    min_shift_std_periods: float = 0.2
    search_radius_stds: float = 2.5
    min_localized_reference_count: int = 24  # with fewer, a confident match may have the wrong shift
    proposal_pool_size: int = 750
    proposal_pool_fraction: float = 0.25  # of the images, poorest fit first
    proposal_seed_count: int = 64
    proposal_count: int = 3  # in each stage
    proposal_gain_cap: float = 8.0  # in log-evidence; a proposal must gain more than one image can give


@dataclass(frozen=True)
class AverageRegistrationParameters:
    max_shift_periods: float = 0.7  # between two centered references; empirical
    angle_count: int = 720  # half a degree


@dataclass(frozen=True)
class OutlierParameters:
    sample_count: int = 1200  # gives the fractions to 1%
    min_sample_count: int = 100  # with fewer images, nothing is rejected
    smooth_cycles: float = 3.0  # empirical
    typical_quantile: float = 0.35  # of the references' smoothness; allows up to 65% contaminants
    contaminant_ratio: float = 4.0  # of smooth to detailed energy, over that of the typical reference; empirical
    min_contaminant_ratio: float = 0.5  # the same ratio, by itself; empirical
    min_energy_fraction: float = 0.05  # of the typical template; below the weakest defocus of a real view
    max_exterior_fraction: float = 0.15  # of an average's energy, outside the diameter; empirical
    exterior_ratio: float = 3.0  # the same fraction, over that of the typical class; filaments exceed any diameter
    mixture_iterations: int = 100  # for the fraction of empty picks
    max_empty_fraction: float = 0.9
    aggregate_stds: float = 3.0  # rejects about 0.1% of single particles
    min_aggregate_ratio: float = 1.25  # empirical


@dataclass(frozen=True)
class FeatureParameters:
    residual_weight: float = 0.15  # of an aligned image's difference from its template; orders members, empirical
    outlier_trace: float = 0.3  # of a rejected image's template; places it if junk gets no class, empirical
    outlier_contrast: float = 0.38  # the distances among outliers, relative to those among views; empirical
    min_asymmetry: float = 0.7  # of a template's norm; that of a view that is uncorrelated with its mirror image
    max_asymmetry_gain: float = 1.6  # a symmetric view must not be split by its noise; empirical
    half_weight_signal_to_noise: float = 0.02  # of a coefficient; empirical, on generated stacks
    max_value_count: int = 2**27  # that the eigenimages are fitted to; 512 MiB
    max_aligned_sample_count: int = 16_384  # images that the eigenimages of a larger aligned stack are fitted to
    examined_component_count: int = 64  # searched for the edge of the noise, unless there are many classes
    max_denoised_component_count: int = 128  # bounds the time of the tree
    denoised_variance_fraction: float = 0.95  # held by the components of denoised images; empirical
    spare_component_count: int = 8  # kept beyond those in use, for the user to choose from
    min_component_count: int = 16  # kept in any case


@dataclass(frozen=True)
class StateParameters:
    min_similarity: float = 0.7  # of the templates whose images are pooled; empirical
    min_class_count: float = 3.0  # the population of such a pool, in classes; rarer views cannot afford a split
    min_image_count: int = 250  # with fewer, noise is as bimodal as two states; empirical
    max_image_count: int = 1000  # bounds the time
    component_count: int = 7  # searched for a bimodal direction; empirical
    start_count: int = 32
    iteration_count: int = 30
    sharpness: float = 3.0  # of the soft sign; that of two modes 3.5 standard deviations apart
    min_bimodality: float = 0.82  # the mean absolute value at a variance of 1; a Gaussian has 0.80
    chance_bimodality: float = 1.1  # what the search adds in noise, times the root of the image count; empirical
    resolved_penalty: float = 0.15  # of bimodality, for a direction that the templates resolve fully; empirical
    contrast: float = 0.45  # the offset of a state, relative to a template's norm; as far as a neighboring view


@dataclass(frozen=True)
class ResolutionParameters:
    threshold: float = 0.5  # the stricter convention, since half-sets cannot see the blur of mixed views
    fitted_noise_ratio: float = 0.4  # the typical `signal` of aligned pure noise; measured as 0.1 to 0.6
    min_signal_ratio: float = 0.8  # above all that pure noise reached, since the bound behind `signal` is loose
    min_accepted_ring: float = 2.0  # an average with fewer cycles across the box shows no shape
    max_signal_ring: int = 32  # the highest ring that counts toward `signal`; beyond it is mostly noise
    noise_margin_stds: float = 4.0  # of the norm of an average of noise
    filter_edge_fraction: float = 0.4  # of the frequency at which the filter of an average ends; avoids ringing
    member_cycles: float = 6.0  # at which single images are displayed; empirical, on real apoferritin


@dataclass(frozen=True)
class CropParameters:
    size_quantile: float = 0.95  # of the objects' radii; a few merged objects do not set the box
    margin: float = 1.4  # of the box over that radius; leaves room for the soft mask and for shifts
    min_box: int = 16  # holds 7 cycles across an object
    point_box_limits: tuple[int, int] = (24, 128)  # points say nothing of size, so their spacing is only a hint
    point_radius_limits: tuple[int, int] = (2, 16)  # visible, without hiding the object
    max_byte_count: int = 2**33  # the crops are held in memory


CROPS = CropParameters()
PREPROCESSING = StackPreprocessingParameters()
EXPOSURE = ExposureParameters()
DIAMETER = DiameterParameters()
ALIGNMENT = AlignmentParameters()
MATCHING = MatchingParameters()
LEARNING = LearningParameters()
REGISTRATION = AverageRegistrationParameters()
OUTLIERS = OutlierParameters()
FEATURES = FeatureParameters()
STATES = StateParameters()
RESOLUTION = ResolutionParameters()
