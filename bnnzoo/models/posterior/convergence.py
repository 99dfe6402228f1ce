"""Judging a fit by its function, never by its weights."""

import numpy as np

from bnnzoo.inference.core.judge import judge
from bnnzoo.models.likelihoods.protocol import member
from bnnzoo.models.posterior.draws import Draws
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.runtime.errors import ConvergenceWarning, InputError, warn

_POINTS = 50


def judged(posterior: Posterior) -> Posterior:
    """The posterior, with its `diagnostics` set."""
    posterior.diagnostics = judge(posterior.idata, _watched(posterior.draws))
    return posterior


def announce[P: Posterior](posterior: P) -> P:
    """The posterior, after a warning if it failed its diagnostics."""
    if not posterior.diagnostics.ok:
        problems = " ".join(posterior.diagnostics.problems)
        warn(f"This fit by {posterior.backend} has not converged. {problems}", ConvergenceWarning)
    return posterior


def _watched(draws: Draws) -> np.ndarray:
    """The link at some of the training rows, and the noise, with shape (chain, draw, points).

    The link ranks draws as the response does, and still varies where a probability has rounded to one.
    """
    rows = draws.rows
    count = min(len(rows.y), max(_POINTS // rows.outputs, 10))
    chosen = np.random.default_rng(0).choice(len(rows.y), count, replace=False)
    link = np.concatenate(draws.map(rows.X[chosen], lambda link, _: link), axis=1)
    if rows.task == "classes":
        link = link - link.mean(-1, keepdims=True)
    try:
        draws.law(link)
    except KeyError as error:
        raise InputError(
            f"The draws lack the likelihood's parameter {error}. An ensemble takes it from estimate()."
        ) from error
    names = member(rows.likelihood, "estimate")(np.ones(2), rows.units)
    series = [link.reshape(draws.count, -1), *(draws.parameters[k] for k in names if k in draws.parameters)]
    return np.hstack(series).reshape(draws.chains, draws.count // draws.chains, -1)
