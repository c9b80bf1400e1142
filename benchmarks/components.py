"""Timings that belong to no one feature: starting, files, resampling, data types, and cutting a tree."""

import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import dask
import mrcfile
import nibabel as nib
import numpy as np
import SimpleITK as sitk
import tifffile
from scipy.spatial import KDTree
from skimage.measure import regionprops_table

import napari_medseg as ms
from napari_medseg.samples.particles import particles

from .features import FEATURES
from .timing import measure_median_time, print_header, print_row, run_command, run_python, time_once


def time_startup(directory: Path) -> None:
    print_header("start", "s", "with an empty cache of compiled code, s")
    print_row("Python itself", run_python("-c", "").seconds, "")
    print_row("import napari_medseg", run_python("-c", "import napari_medseg").seconds, "")
    print_row("--help", run_python("-m", "napari_medseg", "--help").seconds, "")
    for name in ("segment, atlas", "register", "register, deformable", "classify, raw with CTF"):
        feature = FEATURES[name]
        with tempfile.TemporaryDirectory() as cache:
            line = [
                feature.job,
                *(directory / file for file in feature.files),
                *feature.get_flags(),
                "-o",
                directory / feature.job,
            ]
            cold, warm = (run_command(*line, NUMBA_CACHE_DIR=cache) for _ in range(2))
        assert "Compiling" in cold.output and "Compiling" not in warm.output
        print_row(name, warm.seconds, cold.seconds)


def time_file_io(directory: Path) -> None:
    print_header("file", "read, s", "bare library, s", "write, s", "bare library, s")
    image = ms.read(directory / "t1.nii").load()
    values = image.data
    nibabel = (
        lambda path: np.array(nib.load(path, mmap=False).dataobj, copy=None),
        partial(nib.save, nib.Nifti1Image(values.T, None)),
    )
    itk = (
        lambda path: sitk.GetArrayFromImage(sitk.ReadImage(path)),
        lambda path: sitk.WriteImage(sitk.GetImageFromArray(values), path),
    )
    libraries = {
        ".nii": nibabel,
        ".nii.gz": nibabel,
        ".nrrd": itk,
        ".mha": itk,
        ".mrc": (mrcfile.read, partial(mrcfile.write, data=values, overwrite=True)),
        ".tif": (tifffile.imread, partial(tifffile.imwrite, data=values)),
    }
    for suffix, (read, write) in libraries.items():
        path = directory / f"copy{suffix}"
        writes = _time_interleaved(
            [partial(write, path), partial(ms.write, path, image)], partial(path.unlink, missing_ok=True)
        )
        print_row(suffix, *_time_interleaved([partial(ms.read, path), partial(read, path)]), *writes[::-1])


def _time_interleaved(
    calls: list[Callable[[], object]], setup: Callable[[], object] = tuple, round_count: int = 15
) -> list[float]:
    """The median seconds of each. They take turns, so that a slow spell of the machine meets them all."""
    seconds = [[(setup(), time_once(call))[1] for call in calls] for _ in range(round_count + 1)]
    return np.median(seconds[1:], axis=0).tolist()


def time_resampling(directory: Path) -> None:
    print_header("resampling", "s", "SimpleITK, s")
    paths = [directory / "t1.nii", directory / "t2.nii"]
    (fixed, moving), (itk_fixed, itk_moving) = [ms.read(path).load() for path in paths], map(sitk.ReadImage, paths)
    transform = ms.register(fixed, moving).transform
    ms.write_transform(directory / "rigid.tfm", transform)
    resample_with_itk = partial(sitk.Resample, itk_moving, itk_fixed, sitk.ReadTransform(directory / "rigid.tfm"))
    for name, value_type in {
        "nearest": sitk.sitkNearestNeighbor,
        "linear": sitk.sitkLinear,
        "cubic": sitk.sitkBSpline,
    }.items():
        resample = partial(ms.apply, transform, moving, like=fixed, interpolation=name)
        print_row(
            name,
            *_time_interleaved([lambda resample=resample: resample().data, partial(resample_with_itk, value_type)]),
        )


def time_layouts(directory: Path) -> None:
    names = ("segment", "register", "classify, aligned")
    print_header("input", *(f"{name}, s" for name in names))
    changes = {
        value_type: partial(np.asarray, dtype=value_type)
        for value_type in ("float32", "float64", "float16", "int16", ">i2", "int64")
    }
    for title, change in (changes | {"Fortran order": np.asfortranarray}).items():
        cells = []
        for feature in map(FEATURES.get, names):
            images = [
                image.replace(data=change(image.data * 10))
                for image in (ms.read(directory / file).load() for file in feature.files)
            ]
            cells.append(measure_median_time(partial(feature.run, images)))
        print_row(title, *cells)
    image = ms.read(directory / "t1.nii").load()
    tracemalloc.start()
    FEATURES["segment"].run([image])
    memory_ratio = tracemalloc.get_traced_memory()[1] / image.data.nbytes
    print(f"\nThe corrected image and the labels need {memory_ratio:.1f} times the input's memory.")
    tracemalloc.stop()


def time_cuts(_directory: Path) -> None:
    print_header("classes, of 100,000 images", "plain cut, s", "refined, s")
    result = ms.classify(particles(100_000, box=32, classes=10, snr=0.05, random_poses=False).image, classes=10)
    for classes in (5, 20, 100):
        print_row(classes, *(measure_median_time(partial(result.cut, classes, refine)) for refine in (False, True)))


def time_measurement(directory: Path) -> None:
    print_header("140 labels", "measure_regions, s", "regionprops_table, s")
    image = ms.read(directory / "t1.nii").load()
    seeds = np.random.default_rng(0).uniform(0.15, 0.85, (140, 3)) * image.shape
    foreground = image.data > np.median(image.data)
    labels = np.zeros(image.shape, np.int16)
    labels[foreground] = KDTree(seeds).query(np.argwhere(foreground), workers=-1)[1] + 1
    properties = ["label", "area", "centroid", *(f"intensity_{name}" for name in ("mean", "std", "min", "max"))]
    calls = [partial(ms.measure_regions, labels, image), partial(regionprops_table, labels, image.data, properties)]
    print_row("1 mm head", *_time_interleaved(calls, round_count=5))


def time_scaling(directory: Path) -> None:
    """Estimate the serial fraction by Amdahl's law. It includes waiting for the GIL or for memory."""
    print_header("work", "1 thread, s", "2 threads, s", "serial fraction")
    for name in ("segment, atlas", "register, deformable", "classify, raw with CTF"):
        feature = FEATURES[name]
        images = [ms.read(directory / file).load() for file in feature.files]
        feature.run(images)
        seconds = []
        for thread_count in (1, 2):
            with dask.config.set(num_workers=thread_count):
                seconds.append(time_once(partial(feature.run, images)))
        print_row(name, *seconds, 2 * seconds[1] / seconds[0] - 1)


BENCHMARKS = {
    "measurement": (time_measurement, "medium"),
    "scaling": (time_scaling, "medium"),
    "start": (time_startup, "small"),
    "files": (time_file_io, "medium"),
    "resampling": (time_resampling, "medium"),
    "layouts": (time_layouts, "medium"),
    "cuts": (time_cuts, "medium"),
}
