"""Multi-reference alignment by expectation maximization, in a Fourier-Bessel basis."""
