"""Priors, likelihoods, networks, the models made of them, and the `Posterior` that each returns."""
