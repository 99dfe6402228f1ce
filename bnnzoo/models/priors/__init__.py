"""Priors on weights, one file each. `bnnzoo.priors` exports them."""
