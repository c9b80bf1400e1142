"""Drift and motion correction of generated time series, beside phase correlation, pystackreg and ANTs.

    python -m benchmarks.series [--frames N]

A baseline runs only if it is installed: scikit-image, pystackreg or antspyx. The error is the mean distance from the
ground truth, in pixels, or in mm for fMRI.
"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import napari_medseg as ms
from napari_medseg.core.affines import from_matvec
from napari_medseg.samples.head import head

from .timing import print_header, print_row, time_result

SIZE = 256
PointMap = Callable[[np.ndarray], np.ndarray]
Series = tuple[ms.Image, list[np.ndarray]]
"""The frames, and the matrix from frame 0 to each."""


def generate_time_lapse(frame_count: int, cell_speed: float, photon_count: float) -> Series:
    """Bleaching cells under vignetting, which migrate by about `cell_speed` pixels a frame."""
    rng = np.random.default_rng(0)
    drift = np.cumsum(rng.normal([0.8, -0.5], 0.7, (frame_count, 2)), axis=0)
    drift -= drift[0]
    positions = rng.uniform(-0.3 * SIZE, 1.3 * SIZE, (150, 2))
    brightness = rng.lognormal(0, 0.3, len(positions))
    velocities = rng.normal(0, cell_speed, positions.shape)
    pixels = np.arange(SIZE)
    profile = np.exp(-0.4 * np.linspace(-1, 1, SIZE) ** 2)
    frames = []
    for index, shift in enumerate(drift):
        velocities = 0.8 * velocities + rng.normal(0, 0.6 * cell_speed, velocities.shape)
        positions += velocities
        rows, columns = np.exp(-(((pixels - (positions + shift).T[..., None]) / 5) ** 2))
        signal = np.exp(-index / 50) * (brightness * rows.T) @ columns + 0.2
        frames.append(rng.poisson(photon_count * signal * np.outer(profile, profile)) + 100)
    return ms.Image(np.uint16(frames), axes=["time"]), list(from_matvec(np.eye(2), drift))


def generate_fmri(frame_count: int) -> Series:
    """A head at 3 x 3 x 3.5 mm that moves by a random walk of 0.3 mm and 0.3 degrees a frame."""
    rng = np.random.default_rng(0)
    anatomy = head(160, contrast="t2", noise=0, shading=0).image
    anatomy = anatomy.with_data(ndimage.gaussian_filter(anatomy.data, 1))
    grid = ms.Image(np.empty((36, 64, 64), np.float32), from_matvec(np.diag([3.5, 3, 3]), [-45, -95, -95]), unit="mm")
    poses = np.cumsum(rng.normal(0, 0.3, (frame_count, 6)), axis=0)
    poses -= poses[0]
    matrices = list(from_matvec(Rotation.from_rotvec(poses[:, :3], degrees=True).as_matrix(), poses[:, 3:]))
    frames = np.stack([ms.apply(np.linalg.inv(matrix), anatomy, like=grid).data for matrix in matrices])
    return grid.with_data(frames + rng.normal(0, 12, frames.shape).astype(np.float32), axes=["time"]), matrices


def run_medseg(series: ms.Image) -> list[PointMap]:
    return list(ms.register(series, series, model="translation" if series.ndim == 2 else "rigid").transforms)


def run_phase_correlation(series: ms.Image) -> list[PointMap]:
    from skimage.registration import phase_cross_correlation

    frames = np.float32(series.data)
    pairs = zip([frames[0], *frames], frames, strict=False)
    steps = [phase_cross_correlation(*pair, upsample_factor=20, normalization=None)[0] for pair in pairs]
    return [partial(np.add, shift) for shift in -np.cumsum(steps, axis=0)]


def run_pystackreg(series: ms.Image) -> list[PointMap]:
    from pystackreg import StackReg

    matrices = StackReg(StackReg.TRANSLATION).register_stack(series.data, reference="previous")
    return [partial(np.add, matrix[1::-1, 2]) for matrix in matrices]


def run_ants(series: ms.Image) -> list[PointMap]:
    import ants

    origin = series.affine[:3, 3].tolist()
    spacing = series.spacing.tolist()
    frames = ants.from_numpy(np.moveaxis(series.data, 0, -1).copy(), [*origin, 0], [*spacing, 1])
    paths = ants.motion_correction(frames, ants.from_numpy(series.data[0], origin, spacing))["motion_parameters"]
    return [partial(np.apply_along_axis, ants.read_transform(path[0]).apply_to_point, 1) for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=30)
    frame_count = parser.parse_args().frames
    cases = {
        "still cells": generate_time_lapse(frame_count, 0, 200),
        "still cells, 5 photons": generate_time_lapse(frame_count, 0, 5),
        "migrating cells": generate_time_lapse(frame_count, 1.5, 200),
        "fMRI": generate_fmri(frame_count),
    }
    tools = {
        2: {"napari_medseg": run_medseg, "skimage": run_phase_correlation, "pystackreg": run_pystackreg},
        3: {"napari_medseg": run_medseg, "ants": run_ants},
    }
    print_header("series", "tool", "mean error", "largest", "ms a frame")
    for name, (series, matrices) in cases.items():
        indices = np.random.default_rng(0).uniform(0.25, 0.75, (50, series.ndim)) * series.spatial_shape
        points = ms.Linear(series.affine)(indices)
        for package, run_tool in tools[series.ndim].items():
            if find_spec(package):
                run_tool(series.replace(data=series.data[:2]))  # loads libraries and compiled code
                point_maps, seconds = time_result(partial(run_tool, series))
                errors = [
                    np.linalg.norm(point_map(points) - ms.Linear(matrix)(points), axis=1).mean()
                    for point_map, matrix in zip(point_maps, matrices, strict=True)
                ]
                print_row(name, package, float(np.mean(errors)), float(max(errors)), 1000 * seconds / frame_count)


if __name__ == "__main__":
    main()
