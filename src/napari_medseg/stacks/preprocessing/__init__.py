"""Normalization, Fourier cropping, the CTF, spectrum statistics and distance metrics."""
