"""A generated MR scan of a head, with its true tissue classes, bias field and brain mask."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ..core.image import Image, Label

Float32Array = NDArray[np.float32]

_EXTENT_MM = (192.0, 224.0, 184.0)  # superior, posterior, left
_SLICE_HEIGHT_MM = 8.0  # the 2D head is the axial slice through the ventricles and the deep nuclei
_INTENSITIES = {
    "t1": {"air": 0, "skin": 650, "fat": 1400, "skull": 100, "CSF": 300, "Grey matter": 720, "White matter": 1000},
    "t2": {"air": 0, "skin": 330, "fat": 280, "skull": 50, "CSF": 1000, "Grey matter": 500, "White matter": 330},
}
_BRAIN = ("CSF", "Grey matter", "White matter")


@dataclass(frozen=True)
class Head:
    """A scan and its ground truth, all on one grid."""

    image: Image = field(repr=False)
    labels: Image = field(repr=False)
    """0 outside the brain, then CSF, gray and white matter numbered 1 to 3 from dark to bright in this contrast."""
    bias: Image = field(repr=False)
    """The field that multiplied the tissue's intensities. Its geometric mean in the brain is 1."""
    mask: Image = field(repr=False)
    """1 in the brain, and 0 outside."""


def head(
    size: int = 112,
    *,
    ndim: int = 3,
    contrast: Literal["t1", "t2"] = "t1",
    shading: float = 0.4,
    noise: float = 0.03,
    seed: int = 0,
    anatomy: int = 0,
) -> Head:
    """A head with a folded cortex, ventricles, skull and scalp, centered on the world's origin, in mm.

    `size` is the number of voxels from front to back, over 224 mm. `shading` is the range of the field's
    logarithm in the brain, and `noise` is the Rician noise relative to the brain's brightest tissue. `seed` chooses
    the field and the noise, and `anatomy` the folds: scans with the same `anatomy` are exactly aligned.
    """
    spacing = _EXTENT_MM[1] / size
    lengths = [max(1, round(extent / spacing)) for extent in _EXTENT_MM]
    axes = [((np.arange(length) - (length - 1) / 2) * spacing).astype(np.float32) for length in lengths]
    if ndim == 2:
        axes[0] = np.array([_SLICE_HEIGHT_MM], np.float32)

    intensities = _INTENSITIES[contrast]
    sorted_tissues = sorted(_BRAIN, key=intensities.__getitem__)
    signal = np.zeros([len(axis) for axis in axes], np.float32)
    labels = np.zeros(signal.shape, np.uint8)
    for tissue, depth in _list_tissue_layers(axes, anatomy):
        signal += np.clip(depth / spacing + 0.5, 0, 1) * (intensities[tissue] - signal)  # partial volumes
        labels[depth > 0] = sorted_tissues.index(tissue) + 1 if tissue in sorted_tissues else 0

    rng = np.random.default_rng(seed)
    log_bias = _sum_plane_waves(axes, rng, wavelength=420.0, count=6)
    brain_log_bias = log_bias[labels > 0]
    bias = np.exp((log_bias - brain_log_bias.mean()) * (shading / np.ptp(brain_log_bias)))
    real, imaginary = rng.standard_normal((2, *signal.shape), np.float32) * np.float32(1000 * noise)

    affine = np.diag([spacing] * ndim + [1.0])
    affine[:-1, -1] = [axis[0] for axis in axes[-ndim:]]
    shape = signal.shape[-ndim:]
    image = Image(np.hypot(signal * bias + real, imaginary).reshape(shape), affine, unit="mm")
    return Head(
        image=image,
        labels=image.with_data(
            labels.reshape(shape), legend={n: Label(name) for n, name in enumerate(sorted_tissues, 1)}
        ),
        bias=image.with_data(bias.reshape(shape)),
        mask=image.with_data((labels > 0).astype(np.uint8).reshape(shape), legend={1: Label("Brain")}),
    )


def _list_tissue_layers(axes: list[Float32Array], anatomy: int) -> list[tuple[str, Float32Array]]:
    """Tissues in the order in which they are painted, each with the depth inside it in mm (negative outside)."""
    rng = np.random.default_rng([anatomy, 1])
    z, y, x = np.ix_(*axes)
    x = x + 0.0012 * y * np.abs(y)  # the hemispheres twist about the midline, as real ones do

    def compute_ellipsoid_depth(center: tuple[float, float, float], radii: tuple[float, float, float]) -> Float32Array:
        offsets = [(axis - origin) / radius for axis, origin, radius in zip((z, y, x), center, radii, strict=True)]
        radial = np.sqrt(sum(offset**2 for offset in offsets))
        gradient_norm = np.sqrt(sum((offset / radius) ** 2 for offset, radius in zip(offsets, radii, strict=True)))
        return np.asarray((1 - radial) * (radial + 1e-6) / (gradient_norm + 1e-6 / min(radii)), np.float32)

    cerebrum = np.maximum(
        compute_ellipsoid_depth((16, 0, 0), (56, 86, 64)), compute_ellipsoid_depth((-4, 18, 2), (46, 62, 69))
    )
    brain = np.maximum(cerebrum, compute_ellipsoid_depth((-40, 44, -2), (26, 32, 46))) + _sum_plane_waves(
        axes, rng, 130.0, 12
    )
    face = np.maximum(
        compute_ellipsoid_depth((-44, -38, 0), (42, 54, 50)), compute_ellipsoid_depth((-38, -92, 4), (17, 14, 9))
    )
    skin = np.maximum(brain + 13, face)

    # Sulci are the sheets on which a random wave is zero; they close 17 mm below the surface.
    sulci = 3.4 * np.abs(_sum_plane_waves(axes, rng, 36.0, 48)) - 0.7 + np.maximum(brain - 17, 0)
    fissure = np.abs(x) - 1.2 + np.maximum(brain - 34, 0)
    cortex = np.minimum(brain - 2, np.minimum(sulci, fissure))
    nuclei = np.maximum(
        compute_ellipsoid_depth((2, -6, 25), (13, 19, 8)), compute_ellipsoid_depth((4, -2, -24), (12, 17, 9))
    )
    ventricles = np.maximum(
        compute_ellipsoid_depth((14, 2, 10), (11, 34, 7)), compute_ellipsoid_depth((13, -3, -9), (9, 26, 5))
    )
    return [
        ("skin", skin),
        ("fat", np.minimum(skin - 3, 7 - skin)),
        ("skull", brain + 6),
        ("air", compute_ellipsoid_depth((-42, -58, 12), (11, 13, 9))),
        ("CSF", brain),
        ("Grey matter", cortex),
        ("White matter", cortex - 3),
        ("Grey matter", nuclei),
        ("CSF", ventricles),
    ]


def _sum_plane_waves(axes: list[Float32Array], rng: np.random.Generator, wavelength: float, count: int) -> Float32Array:
    """A sum of plane waves in random directions, with unit variance. It is the same on every grid."""
    directions = rng.normal(size=(count, 3))
    frequencies = 2 * np.pi / wavelength * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    z, y, x = (np.exp(1j * np.outer(axis, frequency)) for axis, frequency in zip(axes, frequencies.T, strict=True))
    rows = z[:, None] * y * np.exp(2j * np.pi * rng.random(count))
    return np.asarray((rows @ x.T).real * np.sqrt(2 / count), np.float32)
