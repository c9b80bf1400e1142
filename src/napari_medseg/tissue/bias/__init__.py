"""The multiplicative bias field: its B-spline representation, and estimating it from tissue intensities."""
