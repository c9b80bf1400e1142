"""Classification with spatial priors: a partial-volume mixture whose class means vary smoothly."""
