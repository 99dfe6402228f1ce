"""Choosing ADVI's optimiser, and drawing from what it found."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from tqdm import tqdm

from bnnzoo.inference.backend import MAX_DENSE, refuse_above
from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.gaussian import Gaussian
from bnnzoo.inference.core.geometry import survey
from bnnzoo.inference.core.result import Report, to_tree, with_elbo
from bnnzoo.inference.target import Target
from bnnzoo.inference.variational import check, deterministic
from bnnzoo.inference.variational.family import Family, entropy
from bnnzoo.runtime.clock import Stopwatch
from bnnzoo.runtime.errors import InputError
from bnnzoo.runtime.limits import check_draws
from bnnzoo.runtime.progress import bar
from bnnzoo.runtime.seeds import derive

if TYPE_CHECKING:
    from bnnzoo.inference.advi import ADVI

_STEPS = 10_000
_FIRST_SD = 0.007  # a network's weights start almost fixed, or the noise drowns the signal
_MONITOR_DRAWS = 200
_RATIO_CELLS = 1 << 26  # draws × rows for which importance ratios are worth their cost


def sample(options: ADVI, target: Target, seed: int, progress: bool) -> xr.DataTree:
    """Draws from the fitted approximation, as `ADVI` documents."""
    if options.batch_size and not target.rows:
        raise InputError("batch_size needs to know which data are rows, and a plain PyMC model does not say.")
    watch, full, network = Stopwatch(), options.family == "fullrank", target.multimodal
    draws = options.draws or (1_000 if network else 4_000)
    with watch.stage("tune"):
        density = Density(target if options.batch_size or target.monitor else target.cheapest())
        check_draws(draws, density.size)
        if full:
            refuse_above(MAX_DENSE, density.size, "Full-rank ADVI")
        frame = survey(density, seed).gaussians[0]
        by_adam = options.steps or options.learning_rate or options.batch_size or target.monitor
        if by_adam or network or density.size > MAX_DENSE:
            with bar(options.steps or _STEPS, "ADVI", progress) as shown:
                q, elbo, epochs, problems = _by_adam(options, density, frame, seed, shown)
            method = "Bayes-by-Backprop" if network else "Adam"
        else:
            with bar(0, "ADVI", progress) as shown:
                q, elbo, problems = deterministic.optimise(density, frame, full, seed, shown)
            epochs, method = np.arange(1.0, len(elbo) + 1), "L-BFGS"
    with watch.stage("sample"):
        z = np.random.default_rng(derive(seed, "draws")).standard_normal((draws, density.size))
        points, stats = q.place(z), {}
        if draws * density.rows * (32 if network else 1) <= _RATIO_CELLS * 4:
            lp = density.logp(points)
            ratios = lp + 0.5 * np.sum(z**2 - 1, axis=1) + entropy(q)
            stats = {"lp": lp[None], "log_ratio": ratios[None]}
        tree = with_elbo(to_tree(density, points[None], stats), elbo, epochs)
    label = f"ADVI ({'full-rank' if full else 'mean-field'}, {method})"
    return Report(label, "independent", problems, (), watch.seconds, seed).attach(tree)


def _by_adam(
    options: ADVI, density: Density, frame: Gaussian, seed: int, shown: tqdm
) -> tuple[Gaussian, np.ndarray, np.ndarray, list[str]]:
    from bnnzoo.inference.variational.stochastic import Schedule, optimise

    full, rows, monitor = options.family == "fullrank", density.rows, density.target.monitor
    local = not density.target.multimodal and density.size <= MAX_DENSE
    steps = options.steps or _STEPS
    batch = options.batch_size or (256 if rows > 1_024 and not local else rows)
    batch = batch if batch < rows else 0
    if batch and not density.graph.batchable:
        if options.batch_size:
            raise InputError(
                "This likelihood is not a sum over rows, so it has no minibatches. Leave out batch_size."
            )
        batch = 0
    pace = batch / rows if batch else 1.0
    if local:
        family = Family.around(frame, full=full)
        schedule = Schedule(steps, options.learning_rate or 0.02, batch, 8, averaged=True)
    else:
        scales = np.full(density.size, _FIRST_SD)
        family = Family(Gaussian(frame.centre, np.ones(density.size)), np.diag(scales) if full else scales)
        schedule = Schedule(steps, options.learning_rate or 0.01, batch, 0, averaged=False)

    def watch(step: int, q: Gaussian) -> None:
        z = np.random.default_rng(derive(seed, "monitor")).standard_normal((_MONITOR_DRAWS, density.size))
        if monitor:
            monitor(step * pace, to_tree(density, q.place(z)[None], {}))

    q, elbo = optimise(density, family, schedule, seed, shown, watch if monitor else None)
    advice = "Raise steps" + (" or batch_size." if batch else ", or change learning_rate.")
    if local:
        problems = check.judge(density, q, frame, seed, advice)
    else:
        problems = check.judge_network(density, q, elbo, seed, advice)
    return q, elbo, np.arange(1, steps + 1) * pace, problems
