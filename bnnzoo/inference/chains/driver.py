"""Drawing from tuned chains until they converge or the budget is spent, and keeping their tuning."""

import math

import numpy as np
import xarray as xr
from tqdm import tqdm

from bnnzoo.evaluation.diagnostics import ESS_ENOUGH, RHAT_LIMIT, Diagnostics, chain_diagnostics
from bnnzoo.inference.chains.sampler import Remarks, Run, Sampler, Saved
from bnnzoo.inference.core.density import Density
from bnnzoo.inference.core.judge import DIVERGENCE_LIMIT
from bnnzoo.inference.core.result import to_tree
from bnnzoo.runtime.errors import InputError

TUNING_GROUP = "tuning"
_FEWEST_DRAWS = 4  # of a chain, which split R-hat needs
# Checks are far apart, so that stopping at the first pass gives chance few tries.
_LEAST_GROWTH, _MOST_GROWTH = 0.25, 1.0
_MOST_DRAWS = 2_000  # of a chain, beyond which it is thinned to bound the memory and the checks' time
_SHRINK, _MOST_SHRINKS = 0.7, 4  # after divergences; each try throws away the draws so far, so there are few


def draw(
    sampler: Sampler, density: Density, draws: int, bar: tqdm, *, may_thin: bool, spend_all: bool
) -> Run:
    """`draws` from every chain, or as many as the budget pays for.

    With `may_thin`, a short budget first lowers the thinning. With `spend_all` a long one raises it,
    and transitions whose cost varies may then give more draws.
    """
    chains, left, fewest = len(density.starts), density.meter.left(), min(draws, _FEWEST_DRAWS)
    if math.isfinite(left):
        transitions = max(left, 0) / (chains * sampler.step_cost())
        fitting = max(math.ceil(transitions / draws), 1)
        if spend_all or may_thin:
            sampler.thin = fitting if spend_all else min(sampler.thin, fitting)
        if sampler.steady:
            draws = min(draws, int(transitions / sampler.thin))
        elif spend_all:  # a transition may now cost less than it did in tuning, and the budget ends the run
            draws *= 2
    if draws >= fewest:
        bar.reset(chains * draws)
        pieces = [sampler.run(draws, bar)]
        while spend_all and not sampler.steady and math.isfinite(left) and len(pieces[-1]) == draws:
            bar.total += chains * draws
            pieces.append(sampler.run(draws, bar))
        if len(pieces[0]) >= fewest:
            return Run.joined([piece for piece in pieces if len(piece)])
    raise density.meter.too_small(f"{chains} chains to tune and then give {fewest} draws each")


def with_tuning(tree: xr.DataTree, saved: Saved, backend: str) -> xr.DataTree:
    """The tree, with the chains' last positions and their tuning as a group that names the backend."""
    arrays = {name: np.asarray(values) for name, values in saved.items()}
    tree[TUNING_GROUP] = xr.Dataset(
        {name: ([f"{name}_{axis}" for axis in range(array.ndim)], array) for name, array in arrays.items()},
        attrs={"backend": backend},
    )
    return tree


def tuning_of(tree: xr.DataTree) -> Saved:
    """The inverse of `with_tuning`."""
    if TUNING_GROUP not in tree.children:
        raise InputError(
            "These draws cannot be extended, since they hold no chains' tuning. SMC, the approximations, "
            'engine="pymc" and fits from version 0.1 keep none. Fit again with more draws.'
        )
    return {str(name): array.values for name, array in tree[TUNING_GROUP].data_vars.items()}


def appended(old: xr.DataTree, new: xr.DataTree) -> xr.DataTree:
    """The draws and statistics of `old`, and then those of `new`."""
    groups = {}
    for name in ("posterior", "sample_stats"):
        later = new[name].to_dataset()
        joined = xr.concat([old[name].to_dataset()[list(later.data_vars)], later], "draw")
        groups[name] = joined.assign_coords(draw=np.arange(joined.sizes["draw"]))
    return xr.DataTree.from_dict(groups)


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

    head = density.target.head
    wider = " With little noise, try one wide layer, such as 50 tanh units, and a stated noise."
    return (
        f"It stopped at its budget of {density.meter.budget:,.0f} gradients. It needs about "
        f"{rounded(draws * draw_cost)} more, or far more if its chains are in separate modes: raise budget, "
        f"or call extend({rounded(draws).replace(',', '_')}) on the fit."
        + (wider if head and head.gaussian else "")
    )
