"""The quality assessment that accompanies a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Quality:
    """The outcome of a result's automatic quality checks.

    Attributes
    ----------
    reasons
        One message for each failed check.
    advice
        One recommendation for each entry of `reasons`.
    measures
        The quality metrics that the checks used. Empty for a time series, whose frames have their own.
    """

    reasons: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    measures: Mapping[str, float] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.reasons

    @classmethod
    def from_frames(cls, frames: Sequence[Quality]) -> Quality:
        """Combine the assessments of a time series, prefixing each message with its frame index."""
        if len(frames) == 1:
            return frames[0]
        failed = [(index, frame) for index, frame in enumerate(frames) if not frame.ok]
        reasons = tuple(f"Frame {index}: {reason}" for index, frame in failed for reason in frame.reasons)
        return cls(reasons, tuple(advice for _, frame in failed for advice in frame.advice))
