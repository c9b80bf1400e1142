"""The small volume that the format tests write."""

import numpy as np

from tests.grids import ORIENTATIONS, create_noise_image

AFFINE = np.array([[2.5, 0, 0, -10], [0, 0.8, 0, 4], [0, 0, 1.25, 7], [0, 0, 0, 1]])


def create_volume(orientation="plain", dtype=np.float32, **attributes):
    return ORIENTATIONS[orientation](create_noise_image((6, 9, 11), dtype, AFFINE, **{"unit": "mm"} | attributes))
