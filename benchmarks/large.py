"""Data larger than memory, from a store on disk to a store on disk, through the command line.

    python -m benchmarks.large DIRECTORY [--size "8 GiB"] [--only segment register classify slices graph]

With 8 GiB volumes it needs about 45 GB in DIRECTORY, and keeps its inputs there for the next run.
"""

import argparse
import pickle
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np

import napari_medseg as ms
from napari_medseg.core.blocks.computed import ComputedArray
from napari_medseg.core.blocks.tasks import BlockInput
from napari_medseg.samples.pair import pair
from napari_medseg.samples.particles import particles

from .timing import print_header, print_row, run_command, time_once

SHAPES = {"0.8 GiB": (476, 950, 476), "4 GiB": (1024, 1024, 1024), "8 GiB": (1024, 2048, 1024)}


def upsample_with_noise(image: ms.Image, shape: tuple[int, ...]) -> ms.Image:
    """Resample to a finer grid and add noise, as integer values in float32."""
    to_coarse = np.diag([*np.divide(image.shape, shape), 1])
    grid = ms.Image(da.empty(shape, chunks=128), image.affine @ to_coarse, unit="mm")
    smooth = ms.apply(np.eye(4), image, like=grid).source
    return grid.with_data(
        ComputedArray(
            _add_noise, BlockInput(smooth), shape=shape, dtype=np.float32, chunks=smooth.chunk_sizes, lazy=True
        )
    )


def _add_noise(region: Any, block: np.ndarray) -> np.ndarray:
    return np.rint(block) + np.random.default_rng([axis.start for axis in region]).integers(
        32, size=block.shape, dtype=np.uint8
    )


def create_volume_file(directory: Path, size: str, image_name: str = "fixed", suffix: str = ".ome.zarr") -> Path:
    if not (path := directory / f"{image_name} {size}{suffix}").exists():
        ms.write(path, upsample_with_noise(getattr(pair(160, degrees=30, seed=5), image_name), SHAPES[size]))
    return path


def time_command(directory: Path, title: str, *line: object) -> None:
    process = run_command(*line, "-o", directory / "out")
    print_row(title, round(process.seconds), round(process.peak_mebibytes), process.output.rpartition("out: ")[2])
    shutil.rmtree(directory / "out")


def time_segment(directory: Path, size: str) -> None:
    for suffix in (".ome.zarr", ".nii"):
        path = create_volume_file(directory, size, suffix=suffix)
        time_command(directory, f"segment, {size}, {suffix}", "segment", path)


def time_register(directory: Path, size: str) -> None:
    paths = create_volume_file(directory, size), create_volume_file(directory, size, "moving")
    for model in ("rigid", "deformable"):
        time_command(directory, f"register, {size}, {model}", "register", *paths, "--model", model)


def time_classify(directory: Path) -> None:
    """Ten files of 100,000 images, in half floats as RELION writes them."""
    rng = np.random.default_rng(0)
    for index in range(10):
        if not (path := directory / f"{index}.mrcs").exists():
            clean = particles(10_000, classes=10, snr=100, seed=index).image
            noisy = [clean.data / 30 + rng.standard_normal(clean.shape, np.float32) for _ in range(10)]
            ms.write(path, clean.replace(data=np.concatenate(noisy, dtype=np.float16)))
    for file_count in (1, 10):
        names = [f"{image + 1}@{index}.mrcs" for index in range(file_count) for image in range(100_000)]
        (star := directory / f"{file_count}.star").write_text("data_\nloop_\n_rlnImageName\n" + "\n".join(names))
        for flag in ("--no-align", "--align"):
            time_command(directory, f"classify, {len(names):,} images, {flag}", "classify", star, "--classes", 10, flag)


def time_slices(directory: Path) -> None:
    print_header("one slice of 1024 cubed", "first, ms", "the next, ms")
    path = create_volume_file(directory, "4 GiB")
    segmentation = ms.segment(ms.read(path))
    results = {name: getattr(segmentation, name) for name in ("corrected", "bias", "labels", "memberships")}
    for model in ("rigid", "deformable"):
        results[f"resampled, {model}"] = ms.register(
            ms.read(path), ms.read(create_volume_file(directory, "4 GiB", "moving")), model=model
        ).resampled
    for index, (name, image) in enumerate(results.items()):
        np.asarray(image.data[..., :1, :9, :9])  # loads the compiled code
        slice_index = 150 + 128 * index  # in chunks that nothing has read yet
        print_row(
            name,
            *(
                round(1000 * time_once(partial(np.asarray, image.data[..., z, :, :])))
                for z in (slice_index, slice_index + 1)
            ),
        )


def time_graph(directory: Path) -> None:
    """An empty store of 1 TiB with a small coarse level, which is all that the fit reads."""
    import zarr

    print_header("1 TiB in chunks of 256 cubed", "tasks", "graph, MiB", "build, s")
    small = pair(224).fixed
    shape = (8192, 8192, 4096)
    store = zarr.create_array(directory / "empty.zarr", shape=shape, chunks=(256,) * 3, dtype="f4", overwrite=True)
    huge = ms.Image(store, small.affine @ np.diag([*np.divide(small.shape, shape), 1]), unit="mm", coarser=[small])
    for name, result in (("labels", ms.segment(huge)), ("resampled", ms.register(huge, huge))):
        start = time.perf_counter()
        array = getattr(result, name).data
        pickled_graph = pickle.dumps(array.__dask_graph__())
        print_row(name, len(array.__dask_graph__()), len(pickled_graph) / 2**20, time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--size", choices=SHAPES, default="4 GiB", help="of the volumes for segment and register")
    names = ["segment", "register", "classify", "slices", "graph"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    benchmarks = {
        "segment": partial(time_segment, size=arguments.size),
        "register": partial(time_register, size=arguments.size),
        "classify": time_classify,
        "slices": time_slices,
        "graph": time_graph,
    }
    arguments.directory.mkdir(parents=True, exist_ok=True)
    print_header("work", "s", "peak MiB", "result")
    for name in arguments.only:
        benchmarks[name](arguments.directory)


if __name__ == "__main__":
    main()
