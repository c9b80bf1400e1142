"""The optimizers and the stages that use them: multi-start search, linear refinement, B-spline and dense."""
