"""Smooth vector fields, stored on a coarse grid."""

from dataclasses import dataclass, replace

import numpy as np

from ...core.affines import embed_in_3d
from ...core.image import Image
from ...core.jit import as_float32, kernel
from ..arrays import Float32Array, Float64Array, IndexArray


@dataclass(frozen=True, eq=False)
class GridField:
    values: Float32Array
    """Shape (z, y, x, component)."""
    index_to_grid: Float64Array
    """From a voxel index of the classified image to a continuous index of `values`."""

    @classmethod
    def from_image(cls, image: Image, index_to_world: Float64Array) -> GridField:
        """Take the components from the leading axis of `image`. `index_to_world` is that of the classified image."""
        values = np.moveaxis(np.asarray(image.data), 0, -1)
        return cls(
            as_float32(values if image.ndim == 3 else values[None]),
            np.linalg.solve(embed_in_3d(image.affine), index_to_world),
        )

    def transform_grid(self, new_to_old_index: Float64Array) -> GridField:
        return replace(self, index_to_grid=self.index_to_grid @ new_to_old_index)

    def interpolate(self, indices: IndexArray) -> Float32Array:
        """Return the components at the voxels `indices`, (3, voxel), as (component, voxel). Borders continue."""
        out = np.empty((self.values.shape[3], indices.shape[1]), np.float32)
        matrix = np.array(self.index_to_grid, order="C")
        _interpolate_linear(as_float32(self.values), matrix, np.ascontiguousarray(indices), out)
        return out


@kernel
def _interpolate_linear(values: Float32Array, matrix: Float64Array, indices: IndexArray, out: Float32Array) -> None:
    depth, height, width, component_count = values.shape
    for n in range(indices.shape[1]):
        a, b, c = indices[0, n], indices[1, n], indices[2, n]
        z = min(max(matrix[0, 0] * a + matrix[0, 1] * b + matrix[0, 2] * c + matrix[0, 3], 0.0), depth - 1.0)
        y = min(max(matrix[1, 0] * a + matrix[1, 1] * b + matrix[1, 2] * c + matrix[1, 3], 0.0), height - 1.0)
        x = min(max(matrix[2, 0] * a + matrix[2, 1] * b + matrix[2, 2] * c + matrix[2, 3], 0.0), width - 1.0)
        z0, y0, x0 = int(z), int(y), int(x)
        z1, y1, x1 = min(z0 + 1, depth - 1), min(y0 + 1, height - 1), min(x0 + 1, width - 1)
        tz, ty, tx = np.float32(z - z0), np.float32(y - y0), np.float32(x - x0)
        for m in range(component_count):
            row00 = values[z0, y0, x0, m] + tx * (values[z0, y0, x1, m] - values[z0, y0, x0, m])
            row01 = values[z0, y1, x0, m] + tx * (values[z0, y1, x1, m] - values[z0, y1, x0, m])
            row10 = values[z1, y0, x0, m] + tx * (values[z1, y0, x1, m] - values[z1, y0, x0, m])
            row11 = values[z1, y1, x0, m] + tx * (values[z1, y1, x1, m] - values[z1, y1, x0, m])
            plane0 = row00 + ty * (row01 - row00)
            out[m, n] = plane0 + tz * (row10 + ty * (row11 - row10) - plane0)
