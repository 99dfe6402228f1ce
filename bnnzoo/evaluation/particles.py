"""What independent runs of particles are worth. Particles share ancestors, so only the runs' spread tells."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bnnzoo.evaluation.arrays import Floats
from bnnzoo.evaluation.diagnostics import ESS_ENOUGH, Diagnostics, more_draws


def ess_between_runs(values: Floats) -> Floats:
    """For each quantity of (run, particle, quantities): its variance over that of its estimated mean."""
    of_mean = values.mean(1).var(0, ddof=1) / len(values)
    return np.divide(values.var((0, 1)), of_mean, out=np.full_like(of_mean, np.inf), where=of_mean > 0)


def between_runs(found: Diagnostics, values: Floats, subject: str, options: Collection[str]) -> Diagnostics:
    """The verdict on runs as chains, with an ESS no higher than their spread allows in mean and width."""
    if found.ess is None:
        return found
    values = values.reshape(*values.shape[:2], -1)
    distances = np.abs(values - np.median(values, axis=(0, 1)))
    ess = float(min(found.ess, ess_between_runs(values).min(), ess_between_runs(distances).min()))
    if ess >= ESS_ENOUGH or not found.ok:
        return replace(found, ess=ess)
    problem = (
        f"The runs differ so much on {subject} that they are worth {math.floor(ess)} independent draws, "
        f"below {ESS_ENOUGH}. {more_draws(options)}, or try another backend."
    )
    return replace(found, ess=ess, problems=(problem,))
