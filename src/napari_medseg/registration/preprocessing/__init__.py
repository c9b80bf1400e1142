"""From user images to normalized pyramids: reading, binning, padding removal and the foreground mask."""
