"""Aligning a head model to an image by maximum likelihood: the affine transform, and then a deformation."""
