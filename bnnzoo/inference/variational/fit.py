"""Running one of ADVI's optimisers, and drawing from what it found."""

import numpy as np
import xarray as xr
from tqdm import tqdm

from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.gaussian import Gaussian
from bnnzoo.inference.core.result import to_tree
from bnnzoo.inference.variational import check
from bnnzoo.inference.variational.family import Approximation, Family, entropy
from bnnzoo.inference.variational.stochastic import AdamPlan, optimise
from bnnzoo.runtime.seeds import derive

_FIRST_SD = 0.007  # a network's weights start almost fixed, or the noise drowns the signal
_MONITOR_DRAWS = 200
_RATIO_CELLS = 1 << 28  # draws × rows for which importance ratios are worth their cost


def by_adam(
    density: Density, frame: Gaussian, full: bool, plan: AdamPlan, seed: int, bar: tqdm
) -> Approximation:
    """The Gaussian that Adam arrives at from `frame`, checked."""
    monitor, pace = density.target.monitor, plan.share(density.rows)
    if plan.averaged:
        family = Family.around(frame, full=full)
    else:
        scales = np.full(density.size, _FIRST_SD)
        family = Family(Gaussian(frame.centre, np.ones(density.size)), np.diag(scales) if full else scales)

    def watch(step: int, q: Gaussian) -> None:
        z = np.random.default_rng(derive(seed, "monitor")).standard_normal((_MONITOR_DRAWS, density.size))
        if monitor:
            monitor(step * pace, to_tree(density, q.place(z)[None], {}))

    q, elbo = optimise(density, family, plan, seed, bar, watch if monitor else None)
    advice = "Raise steps" + (" or batch_size." if plan.batch else ", or change learning_rate.")
    if density.meter.left() < 2 * plan.step_cost(density.rows) * plan.steps:
        advice = "Raise budget."
    if plan.averaged and density.meter.left() > 3 * density.size:
        problems = check.judge(density, q, frame, seed, advice)
    else:
        problems = check.judge_network(density, q, elbo, seed, advice)
    return Approximation(q, elbo, np.arange(1, plan.steps + 1) * pace, problems)


def drawn(density: Density, q: Gaussian, draws: int, seed: int) -> xr.DataTree:
    """Independent draws from a Gaussian, with their importance ratios unless those are too dear."""
    z = np.random.default_rng(derive(seed, "draws")).standard_normal((draws, density.size))
    points, stats = q.place(z), {}
    if draws * density.rows * density.width <= _RATIO_CELLS:
        lp = density.logp(points)
        ratios = lp + 0.5 * np.sum(z**2 - 1, axis=1) + entropy(q)
        stats = {"lp": lp[None], "log_ratio": ratios[None]}
    return to_tree(density, points[None], stats)
