"""3D Slicer's scene bundles (.mrb) and markups.

A bundle is a zip archive with an MRML scene and one file for each node of it. Our manifest, a text node of that scene,
holds what MRML has no field for. Where both describe a node, the scene wins, since Slicer may have edited it.
"""
