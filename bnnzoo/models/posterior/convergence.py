"""Judging a fit by its function, never by its weights."""

from dataclasses import replace

from bnnzoo.inference.core.judge import judge, warn_unless_ok
from bnnzoo.models.posterior.dispersion import OVERDISPERSED, overdispersion
from bnnzoo.models.posterior.points import watched
from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.runtime.errors import CalibrationWarning, warn


def judged(posterior: Posterior) -> Posterior:
    """The posterior, with its `diagnostics` set."""
    found = judge(posterior.idata, watched(posterior.draws))
    posterior.diagnostics = replace(found, notes=(*found.notes, *overdispersion(posterior.draws)))
    return posterior


def announce[P: Posterior](posterior: P) -> P:
    """The posterior, after a warning if it failed its diagnostics."""
    warn_unless_ok(posterior.diagnostics, posterior.backend)
    for note in [note for note in posterior.diagnostics.notes if note.startswith(OVERDISPERSED)][:1]:
        warn(note, CalibrationWarning)
    return posterior
