"""Each job on a small generated input, which compiles or loads its kernels before the user presses Run."""

import numpy as np

lazy from ...pipelines import create_atlas_head, segment
lazy from ...registration import register
lazy from ...samples.pair import pair
lazy from ...samples.particles import particles
lazy from ...stacks import classify
lazy from ...tissue import estimate_illumination

_HEAD_SPACING_MM = 4.0


def warm_up_tissue() -> None:
    result = segment(create_atlas_head(_HEAD_SPACING_MM).image)
    for image in (result.corrected, result.bias, result.labels, result.memberships):
        np.asarray(image)


def warm_up_registration() -> None:
    images = pair(24)
    np.asarray(register(images.fixed, images.moving).resampled)
    np.asarray(register(images.fixed, images.moving, model="deformable").resampled)


def warm_up_stacks() -> None:
    result = classify(particles(60, box=24, classes=2, snr=1).image, classes=2)
    for image in (result.averages, result.aligned):
        np.asarray(image)


def warm_up_illumination() -> None:
    tiles = np.random.default_rng(0).poisson(np.linspace(200, 300, 64), (4, 64, 64))
    np.asarray(estimate_illumination(tiles).apply(tiles))
