"""Tracking a time series outwards from its reference frame.

Each frame is aligned to its neighbor, which resembles it most. Errors would accumulate along that chain, so the frame
is then aligned to a running template, the mean of earlier frames, which takes precedence while the scene persists.
Frames are processed in batches of a fixed size, in parallel, so the result does not depend on the number of threads.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.affines import FloatArray, apply_affine, embed_in_3d
from ...core.jit import as_float32
from ...core.quality import Quality
from ...core.threads import map_parallel
from ..optimization.bfgs import create_generators
from ..optimization.ecc import EccAligner, EccResult, compute_bandpass_levels
from ..parameters import METRIC, SEARCH, SERIES, RegistrationParameters
from ..pipeline import register_pair
from ..preprocessing.binning import Volume
from ..preprocessing.image_pair import NormalizedImagePair
from ..preprocessing.inputs import PreprocessedImage
from ..preprocessing.pyramid import Pyramid, PyramidLevel
from ..quality import BLANK_FRAME
from ..static_structures import StaticStructures
from ..transforms.base import Linear
from .reference import FrameReader

_ADVICE = "Inspect this frame, and leave it out if it is damaged, or give a mask of the region that should match."


@dataclass(eq=False)
class TrackedFrame:
    index: int
    image: PreprocessedImage | None
    """None if the frame is blank."""
    levels: Sequence[PyramidLevel]
    matrix: FloatArray
    """From the reference to this frame, in normalized space."""
    quality: Quality


class _Template:
    """The running mean of aligned frames, on the grid of the first of them."""

    def __init__(self, frame: TrackedFrame) -> None:
        self.matrix = frame.matrix
        self.levels = list(frame.levels)
        self._weights = [(~np.isnan(level.volume)).astype(np.float32) for level in frame.levels]

    def add_frames(self, frames: Sequence[TrackedFrame]) -> None:
        def resample_frame(frame: TrackedFrame) -> list[Volume]:
            to_template = self.matrix @ np.linalg.inv(frame.matrix)
            return [
                level.transform(to_template).resample(level.volume.shape, level.affine).volume for level in frame.levels
            ]

        for index, volumes in enumerate(zip(*map_parallel(resample_frame, frames), strict=True)):
            level = self.levels[index]
            weights = self._weights[index].clip(max=SERIES.template_memory)
            total = np.nan_to_num(level.volume) * weights
            for volume in volumes:
                valid_mask = ~np.isnan(volume)
                np.add(total, volume, out=total, where=valid_mask)
                weights += valid_mask
            self._weights[index] = weights
            self.levels[index] = PyramidLevel(total / np.where(weights > 0, weights, np.float32(np.nan)), level.affine)


class SeriesTracker:
    """`region_points`, (n, 3) in the reference's world, restrict the fit to a region that moves with the sample."""

    def __init__(
        self,
        read_frame: FrameReader,
        reference: PreprocessedImage,
        ndim: int,
        parameters: RegistrationParameters,
        structures: StaticStructures | None,
        region_points: FloatArray | None,
    ) -> None:
        self._read_frame = read_frame
        self._reference = reference
        self._ndim = ndim
        self._parameters = replace(parameters, model="rigid") if parameters.model == "deformable" else parameters
        pair = NormalizedImagePair(reference.pyramid, reference.pyramid)
        self._to_normalized = pair.fixed_to_normalized
        self._structures = structures
        self._generators = create_generators(self._parameters.model, pair.is_planar)
        finest = max(pair.finest_resolution, SERIES.finest_resolution[pair.is_planar])
        middle = max(finest, pair.coarsest_resolution / 2)
        self._resolutions = (max(pair.coarsest_resolution, middle), middle, finest)
        self._test_points = pair.fixed.foreground.sample_points(64).T
        self._region_points = None if region_points is None else apply_affine(self._to_normalized, region_points)
        shape = np.array(pair.fixed.base.volume.shape)
        point_count = METRIC.candidates_per_point * SERIES.point_counts[-1]
        margins = np.clip(SERIES.border_width / shape, *SERIES.border_fraction_range)
        fractions = np.random.default_rng(0).uniform(margins, 1 - margins, (point_count, 3))
        indices = fractions * (shape - 1)
        self._grid_points = as_float32(
            apply_affine(pair.fixed.base.affine, indices[np.lexsort(indices.T[::-1] // 4)]).T
        )
        self._correlations: list[float] = []
        self._steps: list[float] = []
        self._trusted_correlation = SERIES.min_trusted_correlation

    def convert_to_world(self, frame: TrackedFrame) -> FloatArray:
        """Return the matrix from the reference's world to that of `frame`."""
        matrix = np.linalg.solve(self._to_normalized, frame.matrix @ self._to_normalized)
        return np.asarray(matrix[-self._ndim - 1 :, -self._ndim - 1 :])

    def track_frames(self, reference_index: int, frame_count: int) -> Iterator[list[TrackedFrame]]:
        """Yield batches of aligned frames, starting with the reference alone."""
        reference = self._prepare_frame(reference_index, self._reference)
        yield [reference]
        for indices in (range(reference_index + 1, frame_count), range(reference_index - 1, -1, -1)):
            previous = reference
            template = _Template(reference)
            for start in range(0, len(indices), SERIES.batch_size):
                batch = indices[start : start + SERIES.batch_size]
                frames = map_parallel(lambda index: self._prepare_frame(index, self._read_frame(index)), batch)
                last_of_earlier_batch = previous
                previous, template = self._track_batch([f for f in frames if f.image is not None], previous, template)
                for earlier, frame in zip([last_of_earlier_batch, *frames], frames, strict=False):
                    if frame.image is None:
                        frame.matrix = earlier.matrix
                yield frames

    def _prepare_frame(self, index: int, image: PreprocessedImage | None) -> TrackedFrame:
        if image is None:
            return TrackedFrame(index, None, (), np.eye(4), BLANK_FRAME)
        pyramid = (
            image.pyramid if self._structures is None else Pyramid(self._structures.mask_level(image.pyramid.base))
        )
        levels = compute_bandpass_levels(pyramid.transform(self._to_normalized), self._resolutions)
        return TrackedFrame(index, image, levels, np.eye(4), Quality())

    def _track_batch(
        self, frames: Sequence[TrackedFrame], previous: TrackedFrame, template: _Template
    ) -> tuple[TrackedFrame, _Template]:
        """Set the matrix and quality of each frame. Return the last frame that passed, and the updated template."""
        if not frames:
            return previous, template
        candidates = self._get_candidate_points(previous.matrix)
        neighbors = [previous, *frames[:-1]]
        links = map_parallel(lambda pair: self._align_neighbor(*pair, candidates), zip(neighbors, frames, strict=True))
        self._correlations += [link.correlation for link in links]
        self._steps += [self._measure_step(link.matrix) for link in links]
        first_job, *other_jobs = zip(neighbors, frames, links, strict=True)
        first_link, first_quality = self._check_link(*first_job)
        if first_link is links[0] and "rival" in first_quality.measures:
            # The search has confirmed a weak link, so the series is noisy, and links like it need no search.
            self._trusted_correlation = SERIES.jump_correlation_ratio * first_link.correlation
        checked_links = [(first_link, first_quality), *map_parallel(lambda job: self._check_link(*job), other_jobs)]

        chain = []
        for neighbor, frame, (link, quality) in zip(neighbors, frames, checked_links, strict=True):
            if neighbor is not previous:  # the neighbor failed, and must not be a link of the chain
                link, quality = self._check_link(previous, frame, self._align_neighbor(previous, frame, candidates))
            frame.quality = quality
            frame.matrix = link.matrix @ previous.matrix if quality.ok else previous.matrix
            if quality.ok:
                chain.append((frame, link))
                previous = frame

        aligner = EccAligner(template.levels, self._get_candidate_points(template.matrix), self._generators)
        from_template = np.linalg.inv(template.matrix)

        def align_to_template(entry: tuple[TrackedFrame, EccResult]) -> EccResult | None:
            frame, link = entry
            min_correlation = max(SERIES.min_template_ratio * link.correlation, SERIES.min_correlation / 2)
            alignment = aligner.align(frame.levels, frame.matrix @ from_template, 1, min_correlation)
            is_match = alignment.correlation > min_correlation and alignment.overlap > SERIES.min_template_overlap
            return alignment if is_match else None

        correction = np.eye(4)
        matching_frames = []
        for (frame, _), alignment in zip(chain, map_parallel(align_to_template, chain), strict=True):
            if alignment is not None:
                correction = np.linalg.solve(frame.matrix, alignment.matrix @ template.matrix)
                matching_frames.append(frame)
            frame.matrix = frame.matrix @ correction
        if matching_frames and matching_frames[-1] is previous:
            template.add_frames(matching_frames)
            return previous, template
        return previous, _Template(previous)

    def _get_candidate_points(self, matrix: FloatArray) -> Volume:
        if self._region_points is None:
            return self._grid_points
        return as_float32(apply_affine(matrix, self._region_points).T)

    def _align_neighbor(self, neighbor: TrackedFrame, frame: TrackedFrame, candidates: Volume) -> EccResult:
        aligner = EccAligner(neighbor.levels, candidates, self._generators)
        translation = aligner.find_translation(frame.levels) if self._parameters.search else None
        if translation is None:
            return aligner.align(frame.levels, np.eye(4))
        alignments = (aligner.align(frame.levels, np.eye(4)), aligner.align(frame.levels, translation, 1))
        return max(alignments, key=lambda alignment: alignment.correlation * np.sqrt(alignment.overlap))

    def _check_link(self, neighbor: TrackedFrame, frame: TrackedFrame, link: EccResult) -> tuple[EccResult, Quality]:
        """Assess a link. A weak one is replaced by the result of mutual information, if that is unambiguous."""
        step = self._measure_step(link.matrix)
        max_step = max(SERIES.min_jump, SERIES.jump_ratio * float(np.median(self._steps)))
        is_jump = step > max_step and link.correlation < SERIES.jump_correlation_ratio * np.median(self._correlations)
        measures = {"correlation": link.correlation, "jump": step / max_step}
        if not is_jump and link.correlation >= self._trusted_correlation:
            return link, Quality(measures=measures)
        assert neighbor.image is not None and frame.image is not None
        result = register_pair(neighbor.image, frame.image, Linear(np.eye(self._ndim + 1)), self._parameters)
        assert isinstance(result.transform, Linear)
        matrix = self._to_normalized @ embed_in_3d(result.transform.matrix) @ np.linalg.inv(self._to_normalized)
        is_confirmed = self._measure_step(np.linalg.solve(matrix, link.matrix)) < SERIES.min_jump
        is_usable = link.correlation >= SERIES.min_correlation and not is_jump
        is_unambiguous = result.quality.measures["rival"] < SEARCH.max_ambiguity_ratio
        ignores_region = self._region_points is not None and is_usable  # the search has used the whole frame
        if result.quality.ok and (is_confirmed or (is_unambiguous and not ignores_region)):
            link = (
                link
                if is_confirmed and not is_jump and link.correlation > SERIES.min_correlation / 2
                else replace(link, matrix=matrix)
            )
            return link, Quality(measures=measures | dict(result.quality.measures))
        if is_jump:
            reason = f"The frame jumps: it matches its neighbor poorly, {step:.0%} of the object's radius away."
        elif not is_usable:
            reason = f"The frame does not match its neighbor: their correlation is {link.correlation:.2f}."
        else:
            return link, Quality(measures=measures)
        return link, Quality((reason,), (_ADVICE,), measures)

    def _measure_step(self, matrix: FloatArray) -> float:
        """Return the mean distance by which `matrix` moves the foreground."""
        return float(np.linalg.norm(apply_affine(matrix, self._test_points) - self._test_points, axis=1).mean())
