"""Drawing until the chains pass their checks, or until the budget is spent."""

import math

import numpy as np
from tqdm import tqdm

from bnnzoo.evaluation.diagnostics import ESS_ENOUGH, RHAT_LIMIT, Diagnostics, chain_diagnostics
from bnnzoo.inference.chains.driver import draw
from bnnzoo.inference.chains.sampler import Remarks, Run, Sampler
from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.judge import DIVERGENCE_LIMIT
from bnnzoo.inference.core.result import to_tree

# Checks are far apart, so that stopping at the first pass gives chance few tries.
_LEAST_GROWTH, _MOST_GROWTH = 0.25, 1.0
_MOST_DRAWS = 2_000  # of a chain, beyond which it is thinned
_SHRINK, _MOST_SHRINKS = 0.7, 4


def until_converged(sampler: Sampler, density: Density, first: int, bar: tqdm) -> tuple[Run, Remarks]:
    """At least `first` draws if the budget allows, and a sentence on what more is needed if it ran out.

    If too many transitions diverge, the steps are shortened and the draws so far are thrown away.
    """
    watch, chains, shrinks = density.target.watch, len(density.starts), 0
    assert watch is not None
    run = draw(sampler, density, first, bar, may_thin=False, spend_all=False)
    values = watch(to_tree(density, run.points, {}))
    while True:
        found, diverged = chain_diagnostics(values), np.mean(run.stats.get("diverging", 0)) > DIVERGENCE_LIMIT
        if found.rhat is not None:
            bar.set_postfix_str(f"R-hat {found.rhat:.3f}, ESS {found.ess:.0f}")
        draw_cost = chains * sampler.thin * sampler.step_cost()
        affordable = int(min(density.meter.left() / draw_cost, 10 * _MOST_DRAWS))
        if diverged and shrinks < _MOST_SHRINKS and affordable > 2 * len(run):
            shrinks += 1
            sampler.shorten_steps(_SHRINK)
            run = draw(sampler, density, first, bar, may_thin=False, spend_all=False)
            values = watch(to_tree(density, run.points, {}))
            continue
        if found.ok:
            return run, Remarks()
        shortfall = _shortfall(found)
        more = min(math.ceil(len(run) * np.clip(shortfall, _LEAST_GROWTH, _MOST_GROWTH)), affordable)
        bar.total += chains * more
        later = sampler.run(more, bar) if more >= 0.02 * len(run) else run[:0]
        if not len(later):
            needed = math.ceil(len(run) * max(shortfall, _LEAST_GROWTH))
            return run, Remarks(problems=(_advice(density, needed, draw_cost),))
        run = Run.joined([run, later])
        values = np.concatenate([values, watch(to_tree(density, later.points, {}))], axis=1)
        if len(run) > _MOST_DRAWS:
            alternate = slice((len(run) + 1) % 2, None, 2)
            run, values, sampler.thin = run[alternate], values[:, alternate], 2 * sampler.thin


def _shortfall(found: Diagnostics) -> float:
    """The draws still needed over those made, since the ESS grows with them and R-hat² − 1 shrinks."""
    if found.rhat is None or not found.ess:
        return _MOST_GROWTH
    return 1.1 * max(ESS_ENOUGH / found.ess, (min(found.rhat, 10) ** 2 - 1) / (RHAT_LIMIT**2 - 1)) - 1


def _advice(density: Density, draws: int, draw_cost: float) -> str:
    def rounded(value: float) -> str:
        return f"{float(f'{value:.2g}'):,.0f}"

    return (
        f"It stopped at its budget of {density.meter.budget:,.0f} gradients. It needs about "
        f"{rounded(draws * draw_cost)} more, or far more if its chains are in separate modes: raise budget, "
        f"or call extend({rounded(draws).replace(',', '_')}) on the fit."
    )
