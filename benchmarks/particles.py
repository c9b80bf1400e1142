"""Classification of generated particles with continuous views and junk.

The spread is the mean angle between the true views of two particles of one class; the views cover a hemisphere, so
chance is about 69 degrees. The F1 score is that of the default selection, for particles against junk.
"""

from functools import partial

import numpy as np

import napari_medseg as ms
from napari_medseg.samples.particles import Particles, particles

from .timing import print_header, print_row, time_result

CASES = ((2000, 0.2, 20), (5000, 0.1, 30), (5000, 0.04, 30))


def classify_and_average(stack: Particles, class_count: int) -> ms.Classification:
    result = ms.classify(stack.image, classes=class_count)
    return result.with_accepted(result.accepted)


def main() -> None:
    classify_and_average(particles(200, box=32, ctf=True), 2)  # loads the compiled kernels
    print_header("images", "SNR", "classes", "spread, degrees", "F1", "F1 of keeping all", "resolution, Å", "s")
    for image_count, snr, class_count in CASES:
        stack = particles(image_count, classes=1000, snr=snr, ctf=True, junk=0.3)
        result, seconds = time_result(partial(classify_and_average, stack, class_count))
        selected = result.select_members((np.flatnonzero(result.accepted) + 1).tolist())
        particle_count = np.count_nonzero(stack.labels)
        print_row(
            image_count,
            snr,
            class_count,
            stack.compute_angular_spread(result.labels),
            float(2 * np.count_nonzero(stack.labels[selected]) / (len(selected) + particle_count)),
            float(2 * particle_count / (image_count + particle_count)),
            float(np.median(result.resolution[result.labels[stack.labels > 0] - 1])),
            seconds,
        )


if __name__ == "__main__":
    main()
