"""Plots of a fit, in matplotlib. Each takes `ax=` and returns the axes.

The same plots of bare arrays are in `bnnzoo.evaluation.plots`.
"""

from bnnzoo.models.plotting import (
    decision_surface,
    ecdf,
    elbo,
    fit,
    history,
    prior_draws,
    rank_histogram,
    reliability,
    weights,
)

__all__ = [
    "decision_surface",
    "ecdf",
    "elbo",
    "fit",
    "history",
    "prior_draws",
    "rank_histogram",
    "reliability",
    "weights",
]
