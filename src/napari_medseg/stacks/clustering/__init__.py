"""Eigenimages, the Ward tree, and k-means refinement of its cuts."""
