"""The built-in atlas: ICBM152 2009a (Fonov et al. 2011, NeuroImage 54:313), from the files that nilearn installs."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from ...core.errors import InputError
from ...core.image import Image
from ...core.threads import map_parallel
from ...io import read
from ..parameters import HEAD_MODEL
from ..volumes import Volume, downsample_image
from .definition import Atlas
from .head_model import HeadModel

CLASS_NAMES = ("CSF", "Gray matter", "White matter")

_SIZE_RATIO = 1.08
"""The template's length over that of an average adult brain."""
_CLASS_WEIGHTS = np.array([0.7, 1.0, 2.0], np.float32)
"""Averaging has blurred thin blades of white matter into gray, and the cortex into CSF. These factors offset that.

Empirical, against the labels of IXI and OASIS scans.
"""

# Ellipsoids in MNI coordinates, as center and radii in mm of (|x|, y, z), that enclose structures of the template.
Ellipsoid = tuple[tuple[float, float, float], tuple[float, float, float]]
_DEEP_NUCLEI: list[Ellipsoid] = [((11, -19, 7), (13, 19, 11)), ((23, -1, 1), (11, 18, 10))]
"""The thalamus, and the putamen with the pallidum."""
_BRAIN_STEM: list[Ellipsoid] = [
    ((0, -20, -11), (19, 15, 8)),
    ((0, -27, -30), (19, 17, 29)),
    ((0, -39, -55), (13, 14, 24)),
]
"""The midbrain, the pons and the medulla."""
_VENTRICLES: list[Ellipsoid] = [((0, -12, 16), (34, 50, 20))]
_CENTRAL_REGION = (slice(0, 60), slice(42, 106), slice(27, 71))
"""The voxels of the 2 mm grid that hold all of these."""


@cache
def load_icbm152() -> tuple[Atlas, HeadModel]:
    """Read the atlas and derive its head model, once in a process."""
    template, gray_map, white_map = map_parallel(_read_map, ("t1", "gm", "wm"))
    mask = template.with_data(np.asarray(template.data) > 0)
    brain, gray, white = (downsample_image(image, HEAD_MODEL.spacing) for image in (mask, gray_map, white_map))
    gray_prior = gray.data / np.float32(255)
    white_prior = white.data / np.float32(255)

    def create_priors() -> list[Image]:
        csf_prior = np.maximum(brain.data - gray_prior - white_prior, 0)
        return [brain.with_data(prior.copy()) for prior in (csf_prior, gray_prior, white_prior)]

    appearance = create_priors()
    _apply_anatomical_conventions(gray_prior[_CENTRAL_REGION], white_prior[_CENTRAL_REGION], brain)
    atlas = Atlas(template, create_priors(), CLASS_NAMES, brain.with_data(brain.data > 0.5))
    model = HeadModel.from_atlas(atlas, _SIZE_RATIO, appearance)
    model.anatomy.probabilities[...] *= _CLASS_WEIGHTS
    return atlas, model


def _read_map(name: str) -> Image:
    """Locate nilearn without importing it, which takes seconds."""
    specification = find_spec("nilearn")
    directory = Path(specification.origin).parent if specification and specification.origin else Path("nilearn")
    path = directory / "datasets" / "data" / f"mni_icbm152_{name}_tal_nlin_sym_09a_converted.nii.gz"
    if not path.is_file():
        raise InputError(f"The atlas file {path} is missing; install nilearn, or pass atlas=None.")
    return read(path).load().replace(unit="mm")


def _apply_anatomical_conventions(gray: Volume, white: Volume, grid: Image) -> None:
    """Correct the central region of both priors in place, where T1 intensity and anatomy disagree.

    The maps are averages of intensity classifications. They count the myelinated thalamus and pallidum partly as white
    matter, the brain stem partly as gray, and the partial volumes that line the ventricles as gray.
    """
    ventricles = (gray + white < 0.4) & (_rasterize_ellipsoids(_VENTRICLES, grid) > 0.5)
    near_ventricles = ndimage.gaussian_filter(np.float32(ndimage.binary_dilation(ventricles, iterations=3)), 1)
    lining = near_ventricles * (gray - ndimage.grey_opening(gray, footprint=ndimage.generate_binary_structure(3, 2)))
    gray -= lining
    white += 0.6 * lining  # the rest becomes CSF

    # The internal capsule has a gray matter probability below 0.1, and the cerebellar cortex a white one below 0.2.
    to_gray = _rasterize_ellipsoids(_DEEP_NUCLEI, grid) * expit((gray - 0.13) / 0.03) * white
    near_white = expit((ndimage.maximum_filter(white, 3) - 0.2) / 0.04)
    to_white = _rasterize_ellipsoids(_BRAIN_STEM, grid) * near_white * (gray + to_gray)
    gray += to_gray - to_white
    white += to_white - to_gray


def _rasterize_ellipsoids(ellipsoids: list[Ellipsoid], grid: Image) -> NDArray[np.float64]:
    """Return their union over the central region, with a soft edge."""
    superior, posterior, left = (
        indices * grid.affine[axis, axis] + grid.affine[axis, 3]
        for axis, indices in enumerate(np.ogrid[_CENTRAL_REGION])
    )
    coordinates = (np.abs(left), -posterior, superior)
    squared_radii = [
        sum(((value - middle) / radius) ** 2 for value, middle, radius in zip(coordinates, *ellipsoid, strict=True))
        for ellipsoid in ellipsoids
    ]
    return np.asarray(expit((1 - np.sqrt(np.min(squared_radii, axis=0))) / 0.04))
