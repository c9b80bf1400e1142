"""The contents of a viewer as a 3D Slicer bundle, and back."""
