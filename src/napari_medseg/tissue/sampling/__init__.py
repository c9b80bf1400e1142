"""The regular sample of voxels to which a frame is fitted, and its local statistics."""
