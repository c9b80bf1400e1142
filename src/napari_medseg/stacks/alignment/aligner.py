"""Fitting an alignment to a sample of a stack, and applying it to any image."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.progress import report_progress
from ...core.threads import map_parallel
from ..parameters import ALIGNMENT, OUTLIERS, STATES
from ..poses import ImageType, Poses
from ..preprocessing.ctf import CtfParameters
from ..preprocessing.fourier import FourierGrid, Spectra
from .expectation import PoseEstimates, TemplateMatcher, concatenate_estimates, list_tasks
from .features import FeatureEncoder
from .fourier_bessel import Coefficients, FourierBesselBasis, rotate_coefficients
from .learning import STAGE, ReferenceLearner
from .outliers import OutlierDetector, find_contaminant_references
from .particles import ParticleBatch, ParticleConverter
from .registration import CommonFrame, register_templates
from .search import refine_poses, search_poses
from .states import StateAxis, find_state_axis


class Alignment(NamedTuple):
    poses: Poses
    image_types: NDArray[np.int8]
    coefficients: Coefficients
    """The aligned images, weighted for the analysis."""


@dataclass(frozen=True, eq=False)
class Aligner:
    """The learned templates, and all else that is needed to align an image on its own."""

    converter: ParticleConverter
    matcher: TemplateMatcher
    detector: OutlierDetector
    max_shift: float
    frame: CommonFrame
    encoder: FeatureEncoder

    @property
    def basis(self) -> FourierBesselBasis:
        return self.matcher.basis

    @property
    def pose_count(self) -> float:
        """About how many poses give noise an independent chance of matching a template."""
        angle_count = np.pi * self.basis.max_frequency * self.basis.diameter
        shift_std = min(self.matcher.references.shift_std, self.max_shift)
        return float(angle_count * (1 + 2 * np.pi * (2 * shift_std * self.basis.max_frequency) ** 2))

    def align_images(self, spectra: Spectra, ctf_parameters: CtfParameters | None) -> Alignment:
        """Find the pose of each image, whose spectrum is on the basis's grid, and apply it."""
        particles = self.converter.convert_spectra(spectra, ctf_parameters)
        estimates = search_poses(self.matcher, particles, self.max_shift)
        poses, images = self.frame.transform_images(self.basis, particles, estimates)
        image_types = self.detector.classify_images(estimates, particles.gains)
        return Alignment(
            poses, image_types, self.encoder.encode_images(images, particles.ctf_amplitudes, estimates, image_types)
        )


def select_max_frequency(grid: FourierGrid, diameter: float, lowpass: float | None) -> float:
    """Return the band limit of the alignment, in cycles per pixel of the box."""
    cycles = min(diameter / lowpass, ALIGNMENT.max_cycles) if lowpass else ALIGNMENT.default_cycles
    cycles = min(cycles, grid.nyquist * diameter - 1)
    if cycles < ALIGNMENT.min_cycles:
        raise InputError(
            f"diameter={diameter:.4g} and lowpass={lowpass} leave {cycles:.2g} cycles across a particle, and alignment "
            f"needs {ALIGNMENT.min_cycles}; lower lowpass or binning, or raise diameter."
        )
    return float(cycles / diameter)


def fit_aligner(
    basis: FourierBesselBasis,
    spectra: Spectra,
    ctf_parameters: CtfParameters | None,
    bandpass_filter: NDArray[np.float32],
    *,
    class_count: int,
    max_shift: float,
    denoise: bool,
    seed: int,
) -> Aligner:
    """Learn references from a sample of images.

    Parameters
    ----------
    basis
        The basis to align in.
    spectra : (image_count, *basis.grid.radii.shape)
        The sample.
    ctf_parameters : (image_count,) records or None
        The CTF of each image.
    bandpass_filter
        The gain at each frequency of the grid.
    class_count
        The number of classes that the aligned images will form.
    max_shift
        The largest shift along each axis, in pixels.
    denoise
        Whether the references are to stand for the images in the analysis. There are then more references than
        classes where the images support them, and outliers are detected.
    seed
        Of the random initialization and order.
    """
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(spectra))

    def select_sample(indices: NDArray[np.intp]) -> tuple[Spectra, CtfParameters | None]:
        report_progress(STAGE)
        return spectra[indices], None if ctf_parameters is None else ctf_parameters[indices]

    converter = ParticleConverter.from_spectra(basis, *select_sample(order[: ALIGNMENT.conversion_batch_size]))
    batches = np.array_split(order, 1 + len(order) // ALIGNMENT.conversion_batch_size)
    particles = ParticleBatch.from_batches(
        map_parallel(lambda indices: converter.convert_spectra(*select_sample(indices)), batches)
    )

    passband = basis.project_filters(basis.select_samples(bandpass_filter[None]))[0]
    min_count, max_count = _select_reference_counts(len(particles), class_count)
    learner = ReferenceLearner(particles, basis, passband, max_shift, rng)
    matcher = TemplateMatcher(basis, learner.learn_references(min_count, max_count if denoise else min_count))

    def search_sample(task: slice) -> PoseEstimates:
        report_progress(STAGE)
        return search_poses(matcher, sample[task], max_shift)

    sample = particles[: OUTLIERS.sample_count if denoise else 1]
    estimates = concatenate_estimates(map_parallel(search_sample, list_tasks(0, len(sample))))
    is_contaminant = np.tile(find_contaminant_references(basis, matcher.references), 2)
    detector = OutlierDetector.from_estimates(is_contaminant, estimates, sample.gains)
    cluster_count = class_count - class_count // 10 * bool(detector.is_contaminant.any())
    frame = register_templates(matcher, detector.is_contaminant, cluster_count, max_shift)
    templates = rotate_coefficients(basis.shift_coefficients(matcher.references.templates, frame.shifts), frame.angles)
    encoder = FeatureEncoder(matcher.references, templates, detector.is_contaminant, denoise)
    aligner = Aligner(converter, matcher, detector, max_shift, frame, encoder)
    if not denoise:
        return aligner
    return replace(aligner, encoder=replace(encoder, state_axes=_find_state_axes(aligner, learner, class_count, seed)))


def _find_state_axes(aligner: Aligner, learner: ReferenceLearner, class_count: int, seed: int) -> tuple[StateAxis, ...]:
    """Look for two states in each cluster of views that has enough particles for more than one class."""
    references = aligner.matcher.references
    medoids = aligner.frame.medoids
    # Neighboring clusters pool their images, since the direction of a state changes slowly with the view.
    is_neighbor = aligner.encoder.compute_similarities() > STATES.min_similarity
    is_dense = is_neighbor @ references.priors * class_count >= STATES.min_class_count

    def search_cluster(medoid: int) -> StateAxis | None:
        report_progress(STAGE)
        template_mask = is_neighbor[medoid] | (medoids == medoid)
        indices = np.flatnonzero(np.isin(learner.templates, np.flatnonzero(template_mask)))[: STATES.max_image_count]
        if len(indices) < STATES.min_image_count:
            return None
        particles = learner.particles[indices]
        estimates = refine_poses(aligner.matcher, particles, learner.shifts[indices], aligner.max_shift)
        images = aligner.frame.transform_images(aligner.basis, particles, estimates)[1] * aligner.encoder.weights
        is_member = template_mask[estimates.templates]
        is_member &= aligner.detector.classify_images(estimates, particles.gains) == ImageType.PARTICLE
        if np.count_nonzero(is_member) < STATES.min_image_count:
            return None
        ctf = particles.ctf_amplitudes[is_member] / references.ctf_rms
        rng = np.random.default_rng([seed, medoid])
        return find_state_axis(images[is_member], ctf, estimates.templates[is_member], medoids == medoid, rng)

    candidates = np.intersect1d(medoids, np.flatnonzero(is_dense & ~aligner.detector.is_contaminant)).tolist()
    return tuple(filter(None, map_parallel(search_cluster, candidates)))


def _select_reference_counts(image_count: int, class_count: int) -> tuple[int, int]:
    """Return the fewest and the most references. With its mirror image, each can serve two classes."""
    min_count = max(
        min(ALIGNMENT.references_per_class * class_count, ALIGNMENT.unpaired_reference_count),
        ALIGNMENT.paired_references_per_class * class_count,
        ALIGNMENT.min_reference_count,
    )
    affordable_count = max(image_count // ALIGNMENT.min_images_per_reference, min(class_count, image_count // 2), 1)
    min_count = round(min(min_count, affordable_count, ALIGNMENT.max_reference_count))
    return min_count, max(min(image_count // ALIGNMENT.images_per_reference, ALIGNMENT.reference_count), min_count)
