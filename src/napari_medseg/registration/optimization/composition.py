"""The kernel that updates a dense displacement field: u(x) <- d(x) + u(x + d(x)), in units of the node spacing."""

import numpy as np

from ...core.jit import kernel
from ..preprocessing.binning import Volume

_ZERO = np.float32(0)


@kernel
def compose_update(
    start: int,
    stop: int,
    field: Volume,
    gradient: Volume,
    settings: Volume,
    offset_field: Volume,
    update: Volume,
    out: Volume,
) -> None:
    """Advance `update` by a damped Gauss-Newton step with momentum, and compose it with `field` into `out`.

    `settings` holds the step size, the damping, the momentum and the maximum length of an update. `offset_field`
    is added to the result. Only the node planes from `start` to `stop` are processed.
    """
    _, depth, height, width = field.shape
    step_size, damping, momentum, max_length = settings[0], settings[1], settings[2], settings[3]
    values = field.reshape(field.size)
    size = np.uint64(depth * height * width)
    dz, dy, dx = np.uint64(height * width * (depth > 1)), np.uint64(width), np.uint64(1)
    fractions = np.empty((3, width), np.float32)
    scales = np.empty(width, np.float32)
    offsets = np.empty(width, np.int32)
    for z in range(start, stop):
        for y in range(height):
            for x in range(width):
                scales[x] = _ZERO
                offsets[x] = 0
            for axis in range(3):
                for x in range(width):
                    step = step_size * gradient[axis, z, y, x] / (gradient[3, z, y, x] + damping)
                    fractions[axis, x] = momentum * update[axis, z, y, x] + step
                    scales[x] += fractions[axis, x] * fractions[axis, x]
            for x in range(width):
                scales[x] = max_length / max(np.sqrt(scales[x]), max_length)
            for axis in range(3):
                length = np.int32(field.shape[axis + 1])
                high, last = np.float32(length - 1), np.float32(max(field.shape[axis + 1] - 2, 0))
                origin, increment = np.float32(z if axis == 0 else y if axis == 1 else 0), np.float32(axis == 2)
                for x in range(width):
                    step = scales[x] * fractions[axis, x]
                    update[axis, z, y, x] = step
                    index = min(max(origin + increment * np.float32(np.int32(x)) + step, _ZERO), high)
                    cell = min(np.floor(index), last)
                    offsets[x] = offsets[x] * length + np.int32(cell)
                    fractions[axis, x] = index - cell
            for axis in range(3):
                for x in range(width):
                    offset, w = np.uint64(offsets[x]) + np.uint64(axis) * size, fractions[2, x]
                    e, f, g, h = values[offset], values[offset + dy], values[offset + dz], values[offset + dz + dy]
                    e += w * (values[offset + dx] - e)
                    f += w * (values[offset + dy + dx] - f)
                    g += w * (values[offset + dz + dx] - g)
                    h += w * (values[offset + dz + dy + dx] - h)
                    e += fractions[1, x] * (f - e)
                    g += fractions[1, x] * (h - g)
                    out[axis, z, y, x] = (
                        update[axis, z, y, x] + offset_field[axis, z, y, x] + e + fractions[0, x] * (g - e)
                    )
