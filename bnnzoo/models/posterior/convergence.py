"""Judging a fit by its function, never by its weights."""

from bnnzoo.inference.core.judge import judge
from bnnzoo.models.posterior.points import watched
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.runtime.errors import ConvergenceWarning, warn


def judged(posterior: Posterior) -> Posterior:
    """The posterior, with its `diagnostics` set."""
    posterior.diagnostics = judge(posterior.idata, watched(posterior.draws))
    return posterior


def announce[P: Posterior](posterior: P) -> P:
    """The posterior, after a warning if it failed its diagnostics."""
    if not posterior.diagnostics.ok:
        problems = " ".join(posterior.diagnostics.problems)
        warn(f"This fit by {posterior.backend} has not converged. {problems}", ConvergenceWarning)
    return posterior
