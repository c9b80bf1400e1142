"""The tuned constants of the mixture. "Empirical" means chosen on IXI and OASIS scans."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MixtureSchedule:
    partial_volume_std: float = 0.29
    """Over the gap between two classes: the standard deviation of a uniform mixing fraction, 1 / sqrt(12)."""
    min_prior: float = 0.005
    """Added to each prior, so that a clear intensity overrules the atlas. Empirical."""
    local_std: float = 0.035
    """The width of the window of the local means over the object's length: 6 mm in a brain. Empirical."""
    cells_per_std: float = 1.5
    """The resolution of the grid of local means."""
    local_shrinkage: float = 0.004
    """The weight of a class's overall mean in its local one, over that of a full window. Empirical."""
    gain_shrinkage: float = 0.0005
    """The same for a local gain of 1. It matters only where a window is nearly empty."""
    surface_weight: float = 0.01
    """The weight of the sample's outermost layer in the means. It matters only for a class with no other voxel."""
    global_iteration_count: int = 4
    """Iterations before the means become local."""
    max_iterations: int = 100
    tolerance: float = 2e-3
    """The largest step of a center over the range of the centers."""
    min_separation: float = 0.6
    """The gap between two classes over their combined standard deviation. Empirical, on intact and damaged scans."""


MIXTURE = MixtureSchedule()
