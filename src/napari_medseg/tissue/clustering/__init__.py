"""Fuzzy c-means with spatial regularization, in a given bias field."""
