"""The two optimisers of `ADVI`, and the Gaussian family that they fit."""
