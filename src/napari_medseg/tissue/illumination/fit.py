"""Estimating the illumination of a collection of tiles."""

from collections.abc import Sequence

import numpy as np

from ...core.blas import limit_blas_threads
from ...core.blocks.arrays import Array
from ...core.blocks.regions import create_full_region
from ...core.errors import InputError
from ...core.image import Image
from ...core.progress import track_stage
from ...core.threads import map_parallel
from ..convergence import warn_not_converged
from ..inputs import CanonicalImage
from ..parameters import ILLUMINATION, SAMPLING
from ..sampling.grid import create_sampling_grid
from ..sampling.sample import FrameSampler
from .result import Illumination
from .solver import fit_illumination
from .summary import CellGrid, TileSummary, summarize_tile
from .tiles import select_tiles


def fit_tiles(
    images: Image | Array | Sequence[Image | Array], offset: float | None, stiffness: float | None
) -> Illumination:
    """Summarize a bounded sample of the tiles, and fit each channel. `estimate_illumination` gives the arguments."""
    tiles = select_tiles(images, ILLUMINATION.max_tile_count)
    first = CanonicalImage(tiles[0])
    box = create_full_region(first.shape)
    point_count = ILLUMINATION.total_point_count // len(tiles)
    grid = create_sampling_grid(
        box, first.spacing, min(max(point_count, ILLUMINATION.min_point_count), SAMPLING.point_count)
    )
    cells = CellGrid.from_grid(box, first.spacing, grid)

    def summarize_channels(tile_index: int) -> list[TileSummary | None]:
        set_fraction(tile_index / len(tiles))
        sampler = FrameSampler(CanonicalImage(tiles[tile_index]), 0)
        sample = sampler.sample(grid)
        return [
            summarize_tile(sample, index, cells, sampler.neighborhood) if channel.size and np.ptp(channel) else None
            for index, channel in enumerate(sample.values)
        ]

    with limit_blas_threads():
        with track_stage("Sampling the tiles") as set_fraction:
            summaries = map_parallel(summarize_channels, range(len(tiles)))
        fits = []
        for index, channel_summaries in enumerate(zip(*summaries, strict=True)):
            if not any(channel_summaries):
                raise InputError(f"Channel {index} of images is constant or not finite in every tile; leave it out.")
            fits.append(fit_illumination([*filter(None, channel_summaries)], cells, offset, stiffness))
    if not all(fit.converged for fit in fits):
        warn_not_converged("The illumination field did not converge; give offset, or a stiffness of 1 or more.")
    field = np.concatenate([fit.field.evaluate(box) for fit in fits])
    offsets = np.array([fit.offset for fit in fits])
    return Illumination(tiles[0].with_data(field.reshape(tiles[0].shape)), offsets.reshape(tiles[0].shape[:-2]))
