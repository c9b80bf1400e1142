"""A generated stack of electron-microscope particles, with its ground truth."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy from scipy import fft

from ..core.image import Image
from ..stacks.poses import Poses
lazy from ..stacks.preprocessing.ctf import compute_ctf
lazy from ..stacks.star_table import read_ctf_parameters

_BOX_ANGSTROMS = 320.0
_ATOM_COUNT = 60
_LOBE_COUNT = 5
_BATCH_SIZE = 512


@dataclass(frozen=True)
class Particles:
    """A stack and its ground truth."""

    image: Image = field(repr=False)
    labels: NDArray[np.int32] = field(repr=False)
    """The view of each image, from 1, or 0 for junk. Earlier views are more common."""
    poses: Poses = field(repr=False)
    """The shift and rotation that register each image to its projection."""
    views: Image = field(repr=False)
    """Each view without noise or CTF."""
    directions: NDArray[np.float64] = field(repr=False)
    """(classes, 3): the unit vector along which each view is projected."""

    def compute_angular_spread(self, labels: NDArray[np.int32]) -> float:
        """Return the mean angle, in degrees, between the view of a particle and those of its class in `labels`."""
        mean_angles = []
        for label in np.unique(labels[self.labels > 0]):
            directions = self.directions[self.labels[(self.labels > 0) & (labels == label)] - 1]
            mean_angles.append(np.arccos((directions @ directions.T).clip(-1, 1)).mean(axis=1))
        return float(np.degrees(np.concatenate(mean_angles).mean()))


def particles(
    count: int = 1500,
    *,
    box: int = 64,
    classes: int = 6,
    snr: float = 0.2,
    random_poses: bool = True,
    shift: float = 0.06,
    ctf: bool = False,
    junk: float = 0.0,
    seed: int = 0,
    molecule: int = 0,
) -> Particles:
    """Generate projections of a molecule of pseudo-atoms, in white noise of unit variance.

    Parameters
    ----------
    count, box
        The number of images, and their side in pixels.
    classes
        The number of views. They cover a hemisphere evenly, so hundreds of them form a continuum.
    snr
        The signal's variance over the noise's, in the whole box.
    random_poses
        Whether the particles have random poses, or are already aligned.
    shift
        The largest shift along each axis, as a fraction of the box.
    ctf
        Whether each image has its own astigmatic defocus, which the image's table records.
    junk
        The fraction of the images that are empty, aggregates or the edge of a film, in equal parts.
    seed
        Of the views, poses and noise.
    molecule
        The seed of the molecule's shape. Stacks with the same `molecule` and `classes` can be joined.
    """
    rng = np.random.default_rng(seed)
    frequencies = np.linspace(2, 1, classes)
    labels = rng.choice(classes, count, p=frequencies / frequencies.sum())
    poses = Poses(
        rng.uniform(-180, 180, count) * random_poses, rng.uniform(-1, 1, (count, 2)) * shift * box * random_poses
    )
    values = np.empty((count, box, box), np.float32)
    pixel_size = _BOX_ANGSTROMS / box
    table = _create_ctf_table(count, box, rng) if ctf else None
    affine = np.diag([pixel_size, pixel_size, 1])
    image = Image(values, affine, axes=["image"], unit="angstrom", table=table, particles=random_poses)
    ctf_parameters = read_ctf_parameters(image)

    pseudo_atoms, widths, directions = _project_molecule(classes, box, molecule)
    projections = _render_gaussians(pseudo_atoms, widths, box)
    junk_rng = np.random.default_rng([seed, 2])
    is_junk = junk_rng.random(count) < junk
    for start in range(0, count, _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        rotated = pseudo_atoms[labels[batch]] * np.exp(1j * np.radians(poses.angles[batch, None]))
        values[batch] = _render_gaussians(rotated - poses.shifts[batch] @ [[1j], [1]], widths, box)
        for index in start + np.flatnonzero(is_junk[batch]):
            values[index] = _render_junk(projections, junk_rng)
        if ctf_parameters is not None:
            filters = compute_ctf(ctf_parameters[batch], fft.fftfreq(box)[:, None], fft.rfftfreq(box))
            values[batch] = fft.irfft2(fft.rfft2(values[batch]) * filters, (box, box))
    gain = np.sqrt(snr / values[np.argsort(is_junk, kind="stable")[: min(_BATCH_SIZE, (~is_junk).sum() or 1)]].var())
    for images in np.split(values, range(_BATCH_SIZE, count, _BATCH_SIZE)):
        images[:] = gain * images + rng.standard_normal(images.shape, np.float32)
    true_labels = np.where(is_junk, 0, labels + 1).astype(np.int32)
    return Particles(image, true_labels, poses, image.with_data(gain * projections), directions)


def _project_molecule(
    view_count: int, box: int, molecule: int
) -> tuple[NDArray[np.complex128], NDArray[np.float64], NDArray[np.float64]]:
    """Return the pseudo-atoms in each view, as x + iy from the center of mass, their widths, and the directions."""
    rng = np.random.default_rng([molecule, 1])
    lobes = rng.normal(size=(_LOBE_COUNT, 3))
    points = lobes[np.arange(_ATOM_COUNT) % _LOBE_COUNT] / np.linalg.norm(lobes, axis=1).mean()
    points += rng.normal(0, 0.3, (_ATOM_COUNT, 3))
    points -= points.mean(axis=0)
    points *= 0.32 * box / np.linalg.norm(points, axis=1).max()

    # A golden spiral over one hemisphere keeps the views apart, and none is another's mirror image.
    height = 1 - (np.arange(view_count) + 0.5) / view_count
    azimuth = np.arange(view_count) * np.pi * (3 - np.sqrt(5))
    east = np.stack([-np.sin(azimuth), np.cos(azimuth), np.zeros(view_count)], axis=1)
    south = np.stack([height * np.cos(azimuth), height * np.sin(azimuth), -np.sqrt(1 - height**2)], axis=1)
    return (east + 1j * south) @ points.T, rng.uniform(0.02, 0.035, _ATOM_COUNT) * box, np.cross(south, east)


def _render_gaussians(positions: NDArray[np.complex128], widths: NDArray[np.float64], box: int) -> NDArray[np.float32]:
    """Return one image of Gaussians of equal mass for each row of `positions`."""
    axis = np.arange(box, dtype=np.float32) - box // 2
    sigmas = widths.astype(np.float32)[:, None]
    rows, columns = (
        np.exp(-0.5 * np.minimum(((axis - centers.astype(np.float32)[..., None]) / sigmas) ** 2, 60)) / sigmas
        for centers in (positions.imag, positions.real)
    )
    return np.asarray(rows.transpose(0, 2, 1) @ columns)


def _render_junk(projections: NDArray[np.float32], rng: np.random.Generator) -> NDArray[Any]:
    """Return an empty image, an aggregate of five particles, or the edge of a film."""
    box = projections.shape[-1]
    match rng.integers(3):
        case 0:
            return np.zeros((box, box))
        case 1:
            offsets = rng.integers(-box // 4, box // 4, (5, 2))
            return np.sum([np.roll(rng.choice(projections), offset, (0, 1)) for offset in offsets], axis=0)
        case _:
            distances = np.tensordot(rng.normal(size=2), np.indices((box, box)) - box // 2, 1)
            return np.asarray((distances > 0) * projections.max())


def _create_ctf_table(count: int, box: int, rng: np.random.Generator) -> dict[str, Any]:
    optics = {
        "rlnOpticsGroup": 1,
        "rlnOpticsGroupName": "opticsGroup1",
        "rlnVoltage": 300.0,
        "rlnSphericalAberration": 2.7,
        "rlnAmplitudeContrast": 0.1,
        "rlnImagePixelSize": _BOX_ANGSTROMS / box,
        "rlnImageSize": box,
        "rlnImageDimensionality": 2,
    }
    defocus = rng.uniform(10_000, 30_000, count)
    astigmatism = rng.uniform(0, 1000, count)
    rows = {
        "rlnOpticsGroup": 1,
        "rlnDefocusU": defocus + astigmatism,
        "rlnDefocusV": defocus - astigmatism,
        "rlnDefocusAngle": rng.uniform(0, 180, count),
    }
    return {"optics": pd.DataFrame([optics]), "particles": pd.DataFrame(rows)}
