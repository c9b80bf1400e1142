"""What `register` returns."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..core.affines import FloatArray
from ..core.errors import InputError
from ..core.image import Image
from ..core.quality import Quality
from .mismatch import compute_mismatch_map
from .motion import compute_motion_parameters
from .parameters import Interpolation, Metric, Model, RegistrationParameters
from .pipeline import FrameResult
from .resampling.blocks import compute_coverage, resample_image
from .transforms.base import Linear, Transform
from .transforms.fields import compute_displacement, compute_jacobian


@dataclass(frozen=True, eq=False)
class Registration:
    """The transform between two images, how well they match, and whether it can be trusted.

    For a time series, `transforms`, `resampled`, `unregistered`, `coverage`, `motion` and `quality` cover all frames.
    Everything else describes one pair, which `frame(index)` selects. A single pair is its own frame 0.
    """

    fixed: Image
    """The fixed image; of a time series, the reference frame."""
    moving: Image
    parameters: RegistrationParameters
    reference: int
    """The index of the reference frame, if the fixed image was a time series, and else 0."""
    frame_results: tuple[FrameResult, ...] = field(repr=False)

    @property
    def model(self) -> Model:
        return self.parameters.model

    @property
    def metric(self) -> Metric:
        return self.parameters.metric

    @property
    def interpolation(self) -> Interpolation:
        return self.parameters.interpolation

    @property
    def metric_name(self) -> str:
        """What `information_before`, `information_after` and `history` measure."""
        return "normalized mutual information" if self.parameters.is_normalized else "mutual information"

    @property
    def is_series(self) -> bool:
        return len(self.frame_results) > 1

    def frame(self, index: int) -> Registration:
        """Select the registration of one frame of the moving image, counted from 0."""
        if not isinstance(index, int | np.integer) or not 0 <= index < len(self.frame_results):
            raise InputError(f"index={index!r}; choose a frame from 0 to {len(self.frame_results) - 1}.")
        if not self.is_series:
            return self
        return replace(self, moving=self.moving.select_index("time", index), frame_results=(self.frame_results[index],))

    @property
    def worst_frame(self) -> int:
        """The index of the frame to inspect first: one that failed its check, or else the most displaced."""
        return int(max(self.motion, key=lambda row: (not row["ok"], row["displacement"]))["frame"])

    @property
    def transform(self) -> Transform:
        """The map from points of the fixed world to points of the moving world, both in its `unit`."""
        return self._frame_result.transform

    @property
    def transforms(self) -> tuple[Transform, ...]:
        """The transform of each frame."""
        return tuple(frame.transform for frame in self.frame_results)

    @cached_property
    def quality(self) -> Quality:
        """The quality assessment. A time series passes if every frame does."""
        return Quality.from_frames([frame.quality for frame in self.frame_results])

    @property
    def deformation(self) -> Transform | None:
        """The nonlinear part of a deformable transform, which acts first, within the fixed world. Else None."""
        return self.transform.steps[0] if self.model == "deformable" else None

    @cached_property
    def resampled(self) -> Image:
        """The moving image on the fixed grid."""
        return resample_image(self.transforms, self.moving, self.fixed, self.interpolation, self.parameters.fill)

    @cached_property
    def unregistered(self) -> Image:
        """The moving image on the fixed grid, under the identity."""
        identity = Linear(np.eye(self.fixed.ndim + 1))
        return resample_image([identity], self.moving, self.fixed, self.interpolation, self.parameters.fill)

    @cached_property
    def coverage(self) -> Image:
        """Labels on the fixed grid: 1 where `resampled` comes from the moving image, and 0 where it is filled."""
        return compute_coverage(self.transforms, self.moving, self.fixed)

    @cached_property
    def mismatch(self) -> Image:
        """The fraction of the local structure that the two images do not share, from 0 to 1, on the fixed grid."""
        return compute_mismatch_map(self.fixed, self.moving, self.transform, self.parameters.channel)

    @cached_property
    def displacement(self) -> Image:
        """transform(x) - x on the fixed grid, with one channel for each axis of the world."""
        return compute_displacement(self.transform, self.fixed)

    @cached_property
    def jacobian(self) -> Image:
        """The determinant of the transform's derivative: moving volume for each unit of fixed. Below 0 is a fold."""
        return compute_jacobian(self.transform, self.fixed)

    @property
    def information_before(self) -> float:
        """The metric of the images under the identity: mutual information in nats, or its normalized form."""
        return self._frame_result.information_before

    @property
    def information_after(self) -> float:
        return self._frame_result.information_after

    @property
    def history(self) -> FloatArray:
        """The metric along the optimization, from `information_before` to `information_after`."""
        return self._frame_result.history

    @property
    def history_levels(self) -> NDArray[np.intp]:
        """The level of each entry of `history`, counted from 0 in the order in which they ran."""
        return self._frame_result.history_levels

    @property
    def histogram_before(self) -> FloatArray:
        """The joint probabilities, (fixed bins, moving bins), under the identity. Zeros if they did not overlap."""
        return self._frame_result.histogram_before

    @property
    def histogram_after(self) -> FloatArray:
        return self._frame_result.histogram_after

    @property
    def fixed_range(self) -> tuple[float, float]:
        """The intensities at the outer edges of the histograms' first and last rows."""
        return self._frame_result.fixed_range

    @property
    def moving_range(self) -> tuple[float, float]:
        """The intensities at the outer edges of the histograms' first and last columns."""
        return self._frame_result.moving_range

    @cached_property
    def motion(self) -> list[dict[str, float | int | bool]]:
        """One row for each frame: frame, shift_z (in 3D), shift_y, shift_x, the rotations in degrees, scale,
        displacement, framewise_displacement, information and ok. Shifts are those of the fixed object's center.
        """
        earlier = [self.frame_results[0], *self.frame_results[:-1]]
        return [
            {
                "frame": index,
                **compute_motion_parameters(frame.transform, before.transform, frame.center, frame.radius),
                "information": frame.information_after,
                "ok": frame.quality.ok,
            }
            for index, (frame, before) in enumerate(zip(self.frame_results, earlier, strict=True))
        ]

    @property
    def _frame_result(self) -> FrameResult:
        if self.is_series:
            raise InputError(
                f"This result is a series of {len(self.frame_results)} frames; choose one with frame(index) first."
            )
        return self.frame_results[0]
