"""Generated images with their ground truth, for the viewer, the tests and the benchmarks."""
