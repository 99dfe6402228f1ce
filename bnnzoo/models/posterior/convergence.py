"""Judging a fit by its function, never by its weights."""

from bnnzoo.inference.core.judge import judge, warn_unless_ok
from bnnzoo.models.posterior.points import watched
from bnnzoo.models.posterior.posterior import Posterior


def judged(posterior: Posterior) -> Posterior:
    """The posterior, with its `diagnostics` set."""
    posterior.diagnostics = judge(posterior.idata, watched(posterior.draws))
    return posterior


def announce[P: Posterior](posterior: P) -> P:
    """The posterior, after a warning if it failed its diagnostics."""
    warn_unless_ok(posterior.diagnostics, posterior.backend)
    return posterior
