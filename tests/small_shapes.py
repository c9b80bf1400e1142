"""Run every kernel on random small shapes, and print those that were not reached."""

import importlib
import sys
from pathlib import Path

import numpy as np
from numba.core.dispatcher import Dispatcher

import napari_medseg as ms
from napari_medseg.pipelines import create_atlas_head

rng = np.random.default_rng(0)


def create_values(*length_ranges):
    values = rng.random([rng.integers(low, high + 1) for low, high in length_ranges], np.float32)
    values.flat[rng.integers(values.size)] = np.nan
    return values


for trial in range(24):
    is_volume = trial % 2
    depth = [(1, 9)] * is_volume
    image = create_values(*depth, (2, 12), (4, 12))
    options = {"classes": 2, "mask": np.ones(image.shape), "smoothing": 1, "neighborhood": 3 + trial % 3 // 2 * 2}
    if trial % 4 > 1:
        options["priors"] = [ms.Image(rng.random(image.shape)) for _ in range(2)]
    labels = ms.segment(ms.Image(image), **options).labels
    assert np.array_equal(labels.data > 0, np.isfinite(image))
    assert ms.measure_regions(labels, image)["voxel_count"].sum() == image.size - 1

    model = ("rigid", "affine", "deformable")[trial % 3]
    fixed, moving = (create_values(*depth, (8, 40), (8, 20)) for _ in range(2))
    fitted = ms.register(fixed, moving, model=model, fixed_mask=np.ones(fixed.shape) if trial % 5 else None).transform
    displacements = np.nan_to_num(create_values((2 + is_volume,) * 2, *depth, (1, 4), (1, 4)))
    field = ms.DisplacementField(displacements, np.eye(3 + is_volume))
    for transform in (fitted, field @ fitted, field.inverse(), ms.Linear(np.eye(3 + is_volume))):
        for interpolation in ("nearest", "linear", "cubic"):
            source, like = create_values(*depth, (1, 9), (1, 9)), create_values(*depth, (1, 12), (1, 12))
            resampled = ms.apply(transform, ms.Image(source), like=ms.Image(like), interpolation=interpolation)
            assert resampled.data.shape == like.shape

    stack = create_values((4, 150), (8, 15), (8, 15))
    assert np.isfinite(ms.classify(stack, classes=3, align=trial % 4 == 0).averages.data).all()

slab = create_atlas_head(5).image.subsample((1, 1, 1), (12, 3, 0))  # the atlas extends beyond it
assert ms.segment(slab, atlas="mni152").labels.data.max() == 3

package_directory = Path(ms.__file__).parent
for path in package_directory.rglob("*.py"):
    if "@kernel" in path.read_text(encoding="utf-8"):
        importlib.import_module(".".join(path.relative_to(package_directory.parent).with_suffix("").parts))
modules = [module for name, module in sys.modules.items() if name.startswith("napari_medseg.")]
kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}
print("unused:", *(kernel.__name__ for kernel in kernels if not kernel.signatures))
