"""Maps from the fixed world to the moving world, and the images derived from them."""
