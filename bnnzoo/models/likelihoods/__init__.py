"""Likelihoods, one file each. `bnnzoo.likelihoods` exports them."""
