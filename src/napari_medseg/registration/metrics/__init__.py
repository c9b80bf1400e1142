"""Similarity metrics and their gradients: mutual information, global and by block, and local correlation."""
