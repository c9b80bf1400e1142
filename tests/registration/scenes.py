"""Generated images for the registration tests."""

import numpy as np
from scipy import ndimage

import napari_medseg as ms
from napari_medseg.samples.head import head


def generate_texture(shape, sigma=2.0, seed=0):
    """Smooth noise with unit variance."""
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return texture / texture.std()


def add_noise(values, sigma, seed=0):
    return np.float32(values + np.random.default_rng(seed).normal(0, sigma, np.shape(values)))


def crop_scene(scene, shift, size):
    """The center of a 2D scene, after the scene has moved by `shift`."""
    offset = (np.array(scene.shape) - size) / 2 - shift
    return ndimage.affine_transform(scene, np.eye(2), offset, (size, size), order=1)


def create_vignetting(size):
    y, x = np.ix_(*[np.linspace(-1, 1, size)] * 2)
    return np.exp(-0.5 * ((y - 0.1) ** 2 + (x + 0.2) ** 2))


def create_ct(motion=None, seed=0, *, has_holder=False, padding=None):
    """A head in Hounsfield units, after `motion`. The holder and the padding do not move."""
    scan = head(64, noise=0, shading=0).image
    affine = np.diag([3.5, 3.5, 3.5, 1])
    affine[:3, 3] = (-98, -150.5, -150.5)
    grid = ms.Image(np.empty((57, 87, 87), np.float32), affine, unit="mm")
    values = ms.apply(np.linalg.inv(np.eye(4) if motion is None else motion), scan, like=grid, fill=0).data
    y, x = np.ix_(*[3.5 * np.arange(-43, 44)] * 2)
    radius = np.hypot(y, x)
    if has_holder:
        values = values + 1500 * (((radius > 120) & (radius < 128) & (y > 0)) | (np.abs(y - 136) < 4))
    values = add_noise(values - 1000, 10, seed)
    if padding is not None:
        values[:, radius > 150] = padding
    return grid.with_data(values)
