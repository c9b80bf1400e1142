"""Generated microscope tiles with a known illumination field."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

_CELL_RADIUS = 7
_CELL_LOG_STD = 0.35
_CELL_PHOTONS = 600
_LAMP_PHOTONS = 2000
_CELL_ABSORBANCE = 0.4


def create_vignetting(size: int = 256) -> NDArray[np.float64]:
    """Return an off-center cos⁴ falloff with a slight tilt, which is about 0.3 in the darkest corner."""
    y, x = np.ix_(np.linspace(-1, 1, size), np.linspace(-1, 1, size))
    return np.asarray((1 + 0.08 * x) / (1 + 0.3 * ((y - 0.1) ** 2 + (x + 0.15) ** 2)) ** 2)


def create_tiles(
    field: NDArray[np.float64],
    tile_count: int,
    *,
    cell_count: int = 35,
    background: float = 40,
    offset: float = 100,
    is_bright_field: bool = False,
    seed: int = 0,
) -> NDArray[np.uint16]:
    """Render round cells, whose brightness varies by 35%, with shot noise and one electron of read noise.

    Parameters
    ----------
    field
        The illumination, (y, x).
    tile_count
        The length of the result's first axis.
    cell_count
        In each tile.
    background
        Of fluorescence, in photons. A cell adds about 600.
    offset
        The camera's dark level.
    is_bright_field
        Whether the cells absorb the light of a lamp instead.
    seed
        Selects the cells and the noise.
    """
    rng = np.random.default_rng(seed)
    cells = np.array([_render_cells(rng, field.shape, cell_count) for _ in range(tile_count)])
    signal = (
        _LAMP_PHOTONS * np.exp(-_CELL_ABSORBANCE * cells) if is_bright_field else _CELL_PHOTONS * cells + background
    )
    return np.rint(rng.poisson(signal * field) + rng.normal(offset, 1, signal.shape)).clip(0).astype(np.uint16)


def _render_cells(rng: np.random.Generator, shape: tuple[int, ...], cell_count: int) -> NDArray[np.float64]:
    is_empty = np.ones(shape, bool)
    is_empty[tuple(rng.integers(0, np.c_[list(shape)], (2, cell_count)))] = False
    distances, nearest_indices = ndimage.distance_transform_edt(is_empty, return_indices=True)
    brightness = rng.lognormal(0, _CELL_LOG_STD, shape)[tuple(nearest_indices)]
    return np.asarray(ndimage.gaussian_filter(brightness * (distances < _CELL_RADIUS), 1))
